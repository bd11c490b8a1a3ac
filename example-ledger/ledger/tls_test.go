package ledger

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/headgate-go/headgate/example-ledger/internal/testenv"
)

// certificateFlags writes httptest's certificate for 127.0.0.1 to files, and
// returns a config that trusts it.
func certificateFlags(t *testing.T) (flags []string, client *tls.Config) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	for flag, block := range map[string]*pem.Block{
		"-tls-cert": {Type: "CERTIFICATE", Bytes: server.Certificate().Raw},
		"-tls-key":  {Type: "PRIVATE KEY", Bytes: key},
	} {
		path := filepath.Join(t.TempDir(), "file.pem")
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
		flags = append(flags, flag, path)
	}
	client = &tls.Config{RootCAs: x509.NewCertPool()}
	client.RootCAs.AddCert(server.Certificate())
	return flags, client
}

func TestTLSOnEveryPortWithTheAPIsHandshakesAdmitted(t *testing.T) {
	flags, trust := certificateFlags(t)
	for protect, admitted := range map[string]string{"-protect=true": "3", "-protect=false": "0"} {
		l := launch(t, testConfig(t, testenv.SQLite(t), append(flags, protect)...))
		get := func(url string, http2 bool) string {
			transport := &http.Transport{TLSClientConfig: trust.Clone(), ForceAttemptHTTP2: http2, DisableKeepAlives: true}
			response, err := (&http.Client{Transport: transport}).Get("https://" + url)
			require.NoError(t, err)
			defer response.Body.Close()
			assert.Equal(t, http2, response.ProtoMajor == 2)
			body, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			return string(body)
		}
		assert.Equal(t, "ok\n", get(l.HTTP+"/healthz", false))
		assert.Equal(t, "ok\n", get(l.HTTP+"/healthz", true))
		var err error
		l.conn, err = grpc.NewClient(l.GRPC, grpc.WithTransportCredentials(credentials.NewTLS(trust)))
		require.NoError(t, err)
		assert.Equal(t, "unauthenticated", payGRPC(l.as(""), "k", penny))
		require.NoError(t, l.conn.Close())

		// The three requests were exempt, so only their handshakes are counted.
		assert.Contains(t, get(l.Admin+"/metrics", false), "\nheadgate_requests_total "+admitted+"\n")
		assert.NotEqual(t, "ok", l.get("/healthz").code(), "it answered without TLS")
	}
}
