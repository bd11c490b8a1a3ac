package tlsmw_test

import (
	"context"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/serve/servetest"
	"github.com/headgate-go/headgate/tlsmw"
)

// site is an HTTPS server that counts its signatures, which are the costly part
// of a handshake, and its log lines.
type site struct {
	crypto.Signer
	signatures, logged atomic.Int32
	certificate        tls.Certificate
	roots              *x509.CertPool
	listener           net.Listener
}

func (s *site) Sign(random io.Reader, digest []byte, options crypto.SignerOpts) ([]byte, error) {
	s.signatures.Add(1)
	return s.Signer.Sign(random, digest, options)
}

func (s *site) Write(line []byte) (int, error) {
	s.logged.Add(1)
	return len(line), nil
}

func newSite(t *testing.T) *site {
	public, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	s := &site{Signer: key, roots: x509.NewCertPool()}
	s.certificate = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: s}
	s.roots.AddCert(leaf)
	s.listener, err = net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { s.listener.Close() })
	return s
}

func (s *site) config() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{s.certificate}}
}

func (s *site) serve(t *testing.T, config *tls.Config) *http.Server {
	server := &http.Server{TLSConfig: config, ErrorLog: log.New(s, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, r.Proto, "resumed:", r.TLS.DidResume, "client certificates:", len(r.TLS.VerifiedChains))
	})}
	go func() { _ = server.ServeTLS(s.listener, "", "") }()
	t.Cleanup(func() { server.Close() })
	return server
}

// get makes a request on a new connection.
func (s *site) get(config *tls.Config) (string, error) {
	config = config.Clone()
	config.RootCAs = s.roots
	transport := &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true}
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport}).Get("https://" + s.listener.Addr().String())
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err
}

func TestHandshakesWorkAsTheyDoWithoutTheGuard(t *testing.T) {
	for name, configure := range map[string]func(*site) *tls.Config{
		"certificates": (*site).config,
		"TLS 1.2": func(s *site) *tls.Config {
			return &tls.Config{Certificates: []tls.Certificate{s.certificate}, MaxVersion: tls.VersionTLS12}
		},
		"GetCertificate and client certificates": func(s *site) *tls.Config {
			return &tls.Config{
				GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &s.certificate, nil },
				ClientAuth:     tls.RequireAndVerifyClientCert, ClientCAs: s.roots,
			}
		},
		"GetConfigForClient": func(s *site) *tls.Config {
			return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return s.config(), nil }}
		},
		"a callback that fails": func(*site) *tls.Config {
			return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return nil, errors.New("no") }}
		},
	} {
		observe := func(wrap func(*tls.Config) *tls.Config) (seen []string) {
			s := newSite(t)
			s.serve(t, wrap(configure(s)))
			client := &tls.Config{Certificates: []tls.Certificate{s.certificate}, ClientSessionCache: tls.NewLRUClientSessionCache(1)}
			for range 2 {
				text, err := s.get(client)
				seen = append(seen, fmt.Sprint(text, errors.Unwrap(err)))
			}
			return seen
		}
		ctrl := servetest.Controller(t, 0)
		bare := observe(func(c *tls.Config) *tls.Config { return c })
		assert.Equal(t, bare, observe(func(c *tls.Config) *tls.Config { return tlsmw.New(ctrl, c) }), name)
		// If the machine is busy, the second passes for a probe and is not counted.
		assert.EventuallyWithT(t, func(c *assert.CollectT) {
			assert.Contains(c, []map[string]int{{"succeeded": 1}, {"succeeded": 2}}, servetest.Tally(ctrl))
		}, servetest.Patience, time.Millisecond, name)
		if name == "certificates" {
			assert.Contains(t, bare[1], "HTTP/2.0 resumed: true")
		}
	}
}

// leaver is a connection that is closed once its ClientHello has been sent.
type leaver struct{ net.Conn }

func (l leaver) Read([]byte) (int, error) { return 0, errors.Join(io.EOF, l.Close()) }

// After a pause, the listener's backlog is full of callers that have given up.
func TestAStormOfCallersThatHaveLeftCostsNoCryptography(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells of a hang-up")
	}
	const callers = 50
	storm := func(wrap func(*tls.Config) *tls.Config) *site {
		s := newSite(t)
		for range callers {
			conn, err := net.Dial("tcp", s.listener.Addr().String())
			require.NoError(t, err)
			require.Error(t, tls.Client(leaver{conn}, &tls.Config{ServerName: "127.0.0.1"}).Handshake())
		}
		server := s.serve(t, wrap(s.config()))
		_, err := s.get(new(tls.Config))
		require.NoError(t, err)
		require.NoError(t, server.Shutdown(t.Context()))
		return s
	}
	control := storm(func(c *tls.Config) *tls.Config { return c })
	assert.EqualValues(t, callers+1, control.signatures.Load())
	assert.GreaterOrEqual(t, control.logged.Load(), int32(callers))

	ctrl := servetest.Controller(t, 0)
	guarded := storm(func(c *tls.Config) *tls.Config { return tlsmw.New(ctrl, c) })
	assert.EqualValues(t, 1, guarded.signatures.Load())
	assert.Zero(t, guarded.logged.Load())
	servetest.AwaitTally(t, ctrl, map[string]int{"canceled": callers, "succeeded": 1})
}

func TestARefusalCostsNoSignatureAndAKnownProberStillGetsThrough(t *testing.T) {
	s, ctrl := newSite(t), servetest.Controller(t, 0)
	s.serve(t, tlsmw.New(ctrl, s.config()))
	undo := ctrl.RefuseAll(admission.QueueFull)
	_, err := s.get(new(tls.Config))
	require.Error(t, err, "an address that is new in the storm")
	assert.Zero(t, s.signatures.Load())
	assert.Zero(t, s.logged.Load())

	undo()
	_, err = s.get(new(tls.Config))
	require.NoError(t, err)
	defer ctrl.RefuseAll(admission.QueueFull)()
	_, err = s.get(new(tls.Config))
	assert.NoError(t, err, "an address that connected before it")
}

func TestAFullCeilingAndAClosedControllerHoldNoHandshakeBack(t *testing.T) {
	full, closed := servetest.Controller(t, 1), servetest.Controller(t, 0)
	servetest.Saturate(t, full)
	require.NoError(t, closed.Close())
	for _, ctrl := range []*admission.Controller{full, closed} {
		s := newSite(t)
		s.serve(t, tlsmw.New(ctrl, s.config()))
		_, err := s.get(new(tls.Config))
		assert.NoError(t, err)
	}
}

func TestGRPC(t *testing.T) {
	s, ctrl := newSite(t), servetest.Controller(t, 0)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(tlsmw.New(ctrl, s.config()))))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(s.listener) }()
	defer server.Stop()
	check := func() error {
		conn, err := grpc.NewClient(s.listener.Addr().String(), grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: s.roots})))
		require.NoError(t, err)
		defer conn.Close()
		ctx, cancel := context.WithTimeout(t.Context(), servetest.Patience)
		defer cancel()
		_, err = grpc_health_v1.NewHealthClient(conn).Check(ctx, new(grpc_health_v1.HealthCheckRequest))
		return err
	}
	undo := ctrl.RefuseAll(admission.QueueFull)
	require.Error(t, check())
	assert.Zero(t, s.signatures.Load())
	undo()
	assert.NoError(t, check())
}
