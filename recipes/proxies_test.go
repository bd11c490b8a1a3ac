//go:build unix

package recipes_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/deadline"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/serve/servetest"
	"github.com/headgate-go/headgate/priority"
)

// proxy runs a recipe's configuration, in which it has put loopback addresses.
type proxy struct {
	program, recipe string
	frame           string // the whole file, around the recipe
	args            func(dir, file string) []string
}

var (
	nginx = proxy{"nginx", "nginx.conf", `daemon off; master_process off; pid nginx.pid; events {}
		http { access_log off; client_body_temp_path body; proxy_temp_path proxy;
		fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi; %s }`,
		func(dir, file string) []string { return []string{"-p", dir, "-e", "stderr", "-c", file} }}
	haproxy = proxy{"haproxy", "haproxy.cfg", "%s", func(_, file string) []string { return []string{"-db", "-f", file} }}
)

// start applies edits, which are pairs of old and new text, to the recipe.
func (p proxy) start(t *testing.T, one, two http.Handler, edits ...string) (url string) {
	program, err := exec.LookPath(p.program)
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/" + p.program); err != nil {
			t.Skipf("%s is not installed", p.program)
		}
	}
	serve := func(handler http.Handler) string {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	addresses := []string{"10.0.0.1:8080", serve(one), "10.0.0.2:8080", serve(two)}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	front := free.Addr().String()
	require.NoError(t, free.Close())

	recipe, err := os.ReadFile(p.recipe)
	require.NoError(t, err)
	config := strings.NewReplacer(append(append(addresses, "0.0.0.0:80", front), edits...)...).Replace(string(recipe))
	require.NotContains(t, config, "10.0.0.", "an example address is left")
	require.NotContains(t, config, "0.0.0.0", "an example address is left")
	dir := t.TempDir()
	file := filepath.Join(dir, p.recipe)
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, p.frame, config), 0o600))

	process := exec.CommandContext(t.Context(), program, p.args(dir, file)...)
	process.Stderr = t.Output()
	require.NoError(t, process.Start())
	t.Cleanup(func() { _ = process.Wait() })
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", front)
		return err == nil && conn.Close() == nil
	}, servetest.Patience, 5*time.Millisecond)
	return "http://" + front
}

func put(t *testing.T, url string) (*http.Response, string) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, url, nil)
	require.NoError(t, err)
	request.Header.Set("X-Request-Priority", "critical")
	request.Header.Set("X-Request-Cohort", "1000")
	request.Header.Set("X-Request-Attempt", "2")
	request.Header.Set("X-Request-Start", "forged")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response, string(body)
}

func behindProxy(ctrl *admission.Controller, handler http.HandlerFunc) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /readyz", httpmw.Readiness(ctrl))
	mux.Handle("/", handler)
	return httpmw.New(ctrl, httpmw.Config{Trusted: func(*http.Request) bool { return true }})(mux)
}

func TestProxiesStampRequestsAndPassRefusalsOn(t *testing.T) {
	for _, p := range []proxy{nginx, haproxy} {
		t.Run(p.program, func(t *testing.T) {
			ctrl := servetest.Controller(t, 0)
			service := behindProxy(ctrl, func(w http.ResponseWriter, r *http.Request) {
				_, stamped := deadline.ParseAge(r.Header.Get("X-Request-Start"), time.Now())
				fmt.Fprint(w, priority.FromContext(r.Context()), " ", stamped, r.Header.Get("X-Request-Cohort"))
			})
			url := p.start(t, service, service)

			undo := ctrl.RefuseAll(admission.QueueFull)
			for range 20 {
				response, _ := put(t, url)
				assert.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
				assert.Equal(t, []string{"queue_full"}, response.Header.Values(proof))
				assert.NotEmpty(t, response.Header.Get("Retry-After-Ms"))
			}
			assert.Equal(t, map[string]int{"queue_full": 20}, servetest.Tally(ctrl), "the proxy repeated a request")
			undo()
			_, body := put(t, url)
			assert.Equal(t, "normal true", body)
			assert.Zero(t, ctrl.Stats().Retries)
		})
	}
}

func TestProxiesGiveNoProofAfterAnAttemptThatRan(t *testing.T) {
	for _, p := range []proxy{nginx, haproxy} {
		t.Run(p.program, func(t *testing.T) {
			var charges atomic.Int32
			crashing := behindProxy(servetest.Controller(t, 0), func(http.ResponseWriter, *http.Request) {
				charges.Add(1)
				panic(http.ErrAbortHandler)
			})
			full := servetest.Controller(t, 0)
			defer full.RefuseAll(admission.QueueFull)()

			response, _ := put(t, p.start(t, crashing, behindProxy(full, func(http.ResponseWriter, *http.Request) {})))
			assert.Equal(t, int32(1), charges.Load())
			assert.Empty(t, response.Header.Get(proof))
			if p.program == "nginx" {
				assert.Equal(t, map[string]int{"queue_full": 1}, servetest.Tally(full), "nginx tries the next server")
			}
		})
	}
}

func TestProxiesPassACallersDepartureOn(t *testing.T) {
	leave := func(t *testing.T, p proxy, edits ...string) (ctrl *admission.Controller, release func()) {
		ctrl = servetest.Controller(t, 1)
		service := behindProxy(ctrl, func(http.ResponseWriter, *http.Request) {})
		url := p.start(t, service, service, edits...)
		release = servetest.Occupy(t, ctrl)
		conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
		require.NoError(t, err)
		fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{}")
		servetest.Await(t, ctrl, servetest.Gauges{InFlight: 1, Queued: 1})
		require.NoError(t, conn.Close())
		return ctrl, release
	}
	for _, p := range []proxy{nginx, haproxy} {
		t.Run(p.program, func(t *testing.T) {
			ctrl, _ := leave(t, p)
			servetest.AwaitTally(t, ctrl, map[string]int{"canceled": 1})
		})
	}
	t.Run("control", func(t *testing.T) {
		ctrl, release := leave(t, haproxy, "option abortonclose", "no option abortonclose")
		time.Sleep(200 * time.Millisecond)
		release()
		servetest.AwaitTally(t, ctrl, map[string]int{"failed": 1, "succeeded": 1})
	})
}

func TestAReplicaThatRefusesQuicklyAttractsNoTraffic(t *testing.T) {
	const requests = 20
	refused := func(t *testing.T, p proxy, edits ...string) int {
		full, settled, done := servetest.Controller(t, 0), make(chan struct{}, 2*requests), make(chan struct{})
		defer full.RefuseAll(admission.QueueFull)()
		working := behindProxy(servetest.Controller(t, 0), func(http.ResponseWriter, *http.Request) {
			settled <- struct{}{}
			<-done
		})
		url := p.start(t, working, behindProxy(full, http.NotFound), edits...)
		var callers sync.WaitGroup
		defer callers.Wait()
		defer close(done)
		for range requests {
			callers.Go(func() {
				put(t, url)
				settled <- struct{}{}
			})
			servetest.Receive(t, settled)
		}
		return servetest.Tally(full)["queue_full"]
	}
	for p, leastConnections := range map[*proxy][]string{
		&nginx:   {"upstream service {", "upstream service { least_conn;"},
		&haproxy: {"balance roundrobin", "balance leastconn"},
	} {
		t.Run(p.program, func(t *testing.T) {
			assert.InDelta(t, requests/2, refused(t, *p), 1)
			assert.Greater(t, refused(t, *p, leastConnections...), requests*3/4, "control")
		})
	}
}

func TestProxiesStopUsingAFrozenReplica(t *testing.T) {
	for p, edits := range map[*proxy][]string{
		&nginx:   {"proxy_read_timeout 30s", "proxy_read_timeout 1s"},
		&haproxy: {"timeout server 30s", "timeout server 1s"},
	} {
		t.Run(p.program, func(t *testing.T) {
			t.Parallel()
			var reached atomic.Int32
			frozen := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodPut {
					reached.Add(1)
				}
				<-t.Context().Done()
			})
			url := p.start(t, frozen, behindProxy(servetest.Controller(t, 0), func(http.ResponseWriter, *http.Request) {}), edits...)
			for range 40 {
				put(t, url)
			}
			assert.Less(t, reached.Load(), int32(10), "plain round robin would send it 20")
		})
	}
}
