package deploy

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// refusedOf sends requests through HAProxy to a replica that refuses at once and
// one that is still at work on each, and returns how many the first one got.
func refusedOf(t *testing.T, requests int, config string) (refused int) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	socket, err := listener.File()
	require.NoError(t, err)
	defer socket.Close()

	file := filepath.Join(t.TempDir(), "haproxy.cfg")
	require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
	cmd := exec.CommandContext(t.Context(), "haproxy", "-db", "-f", file)
	cmd.ExtraFiles, cmd.Env = []*os.File{socket}, append(os.Environ(), "LEDGER_PROXY=fd@3")
	for name, status := range map[string]int{"LEDGER_1": http.StatusServiceUnavailable, "LEDGER_2": http.StatusOK} {
		replica := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/readyz" {
				return
			}
			if w.WriteHeader(status); status == http.StatusOK {
				w.(http.Flusher).Flush()
				<-t.Context().Done()
			}
		}))
		t.Cleanup(replica.Close)
		addr := replica.Listener.Addr().String()
		cmd.Env = append(cmd.Env, name+"_HTTP="+addr, name+"_GRPC="+addr)
	}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // killed as the test's context ends
	require.NoError(t, listener.Close())
	require.NoError(t, socket.Close())

	for range requests {
		response, err := http.Get("http://" + listener.Addr().String())
		require.NoError(t, err)
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			refused++
		}
	}
	return refused
}

func TestAReplicaThatRefusesQuicklyAttractsNoExtraTraffic(t *testing.T) {
	if _, err := exec.LookPath("haproxy"); err != nil {
		t.Skip("haproxy is not on PATH, so its balancing is not tested")
	}
	// On a busy machine the quick health checks could take a replica out.
	config := regexp.MustCompile(`(check|inter) \d+ms`).ReplaceAllString(read(t, "haproxy.cfg"), "$1 1m")
	assert.InDelta(t, 20, refusedOf(t, 40, config), 2)

	control := regexp.MustCompile(`(?m)^ *balance .*`).ReplaceAllString(config, "balance leastconn")
	assert.Greater(t, refusedOf(t, 40, control), 30)
}
