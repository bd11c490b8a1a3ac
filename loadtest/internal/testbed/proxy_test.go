package testbed

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/deadline"
	"github.com/headgate-go/headgate/example-ledger/deploy"
	"github.com/headgate-go/headgate/example-ledger/ledger"
)

// proxyBefore starts the real proxy, with handler in place of both ledgers.
func proxyBefore(t *testing.T, internal string, handler http.HandlerFunc) (url string) {
	s := &Deployment{Bed: installed(t)}
	require.NoError(t, os.CopyFS(s.dir, deploy.Files))
	mux := http.NewServeMux()
	mux.HandleFunc("/readyz", func(http.ResponseWriter, *http.Request) {})
	mux.Handle("/", handler)
	for i := range s.Replicas {
		server := httptest.NewUnstartedServer(mux)
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetHTTP1(true)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
		server.Start()
		t.Cleanup(server.Close)
		s.Replicas[i] = &Ledger{Addresses: ledger.Addresses{HTTP: server.Listener.Addr().String(), GRPC: server.Listener.Addr().String()}}
	}
	t.Cleanup(s.Close)
	require.NoError(t, s.startProxy(t.Context(), internal))
	return "http://" + s.Proxy
}

func post(t *testing.T, url string, header http.Header) (status int) {
	request, err := http.NewRequest(http.MethodPost, url, strings.NewReader("{}"))
	require.NoError(t, err)
	request.Header = header
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(t, err)
	response.Body.Close()
	return response.StatusCode
}

func TestTheProxyStripsStrangersClaimsAndStampsTheStart(t *testing.T) {
	for internal, want := range map[string][]string{"10.0.0.0/8": nil, "10.0.0.0/8 127.0.0.1": {"critical", "high"}} {
		seen := make(chan http.Header, 1)
		url := proxyBefore(t, internal, func(_ http.ResponseWriter, r *http.Request) { seen <- r.Header })
		for _, contentType := range []string{"application/json", "application/grpc"} {
			sent := time.Now()
			require.Equal(t, http.StatusOK, post(t, url, http.Header{
				"Content-Type": {contentType}, "x-request-PRIORITY": {"critical", "high"}, "X-Request-Start": {"t=1"},
				"X-Request-Cohort": {"2"}, "X-Request-Attempt": {"2"}, "X-Envoy-Attempt-Count": {"2"}, "Grpc-Previous-Rpc-Attempts": {"2"},
			}))
			header := <-seen
			assert.Equal(t, want, header["X-Request-Priority"], internal)
			for _, claim := range []string{"X-Request-Cohort", "X-Request-Attempt", "X-Envoy-Attempt-Count", "Grpc-Previous-Rpc-Attempts"} {
				assert.Equal(t, want != nil, header.Get(claim) != "", claim)
			}

			// Read a second later, the stamp must give an age of a second.
			require.Len(t, header["X-Request-Start"], 1)
			age, ok := deadline.ParseAge(header.Get("X-Request-Start"), time.Now().Add(time.Second))
			require.True(t, ok, header["X-Request-Start"])
			assert.InDelta(t, time.Second, age, float64(time.Since(sent)+100*time.Millisecond))
		}
	}
}

func TestTheProxyNeitherRetriesNorEjects(t *testing.T) {
	var runs atomic.Int64
	url := proxyBefore(t, "127.0.0.1", func(w http.ResponseWriter, r *http.Request) {
		runs.Add(1)
		if r.URL.Path == "/drop" {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	for range 50 {
		require.Equal(t, http.StatusServiceUnavailable, post(t, url, http.Header{}))
	}
	assert.EqualValues(t, 50, runs.Swap(0))

	// The caller sees an error or a closed connection, but never a second run.
	if response, err := http.Post(url+"/drop", "application/json", strings.NewReader("{}")); err == nil {
		response.Body.Close()
		assert.Equal(t, http.StatusBadGateway, response.StatusCode)
	}
	assert.EqualValues(t, 1, runs.Load())
}
