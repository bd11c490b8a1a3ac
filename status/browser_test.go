package status

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/shed"
)

// render returns the page's body after it has run for a few virtual seconds,
// and what the browser logged.
func render(t *testing.T, url string) (body, log string) {
	var browser string
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil && browser == "" {
			browser = path
		}
	}
	if browser == "" {
		t.Skip("chromium is not on PATH, so the page is not tested in a browser")
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + t.TempDir(),
		"--enable-logging=stderr", "--virtual-time-budget=4500", "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it does not start as root otherwise
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), browser, append(args, url)...)
	cmd.Stderr = &stderr
	dom, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	_, body, _ = strings.Cut(string(dom), "<body>")
	body, _, _ = strings.Cut(body, "<script>")
	return body, stderr.String()
}

type fixedController struct{ stats admission.Stats }

func (c fixedController) Stats() admission.Stats { return c.stats }
func (fixedController) Config() admission.Config { return admission.Config{} }

// The server answers three times, with rising load, and then fails.
func TestThePageFollowsTheServerInABrowser(t *testing.T) {
	const markup = `<img src=x onerror="alert(1)">`
	stats := admission.Stats{
		Overloaded: true, Queued: 30, CPUThreshold: 0.8,
		CPU:    shed.Reading{Use: 0.93, Allowance: 1.25, Source: "cgroup v2", AllowanceSource: "parent cgroup v2 quota"},
		Groups: []admission.GroupStats{{Limit: 17}, {Name: markup, Limit: 8, InFlight: 8, Queued: 30, State: "holding", Why: "more gave no gain"}},
	}
	tax, err := outbound.New(outbound.Config{Name: "tax"})
	require.NoError(t, err)
	ctrl := &fixedController{stats}
	page := newPage(ctrl, tax)
	require.NoError(t, page.Close())
	page.Name = "<b>shop</b>"
	ctrl.stats.Routes = []admission.RouteStats{{Name: "GET /<i>", Refused: 9, Latency: 42 * time.Millisecond}}

	var polls, strays atomic.Int64
	start := time.Now()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/deep/prefix" {
			strays.Add(1)
		}
		if r.FormValue("format") == "json" {
			n := polls.Add(1)
			if n > 3 {
				http.Error(w, "down", http.StatusBadGateway)
				return
			}
			now := snapshot{at: start.Add(time.Duration(n) * time.Second), Stats: stats}
			now.Load = 1.11 * float64(n)
			page.record(&now)
		}
		page.ServeHTTP(w, r)
	}))
	defer server.Close()

	body, log := render(t, server.URL+"/deep/prefix")
	assert.NotContains(t, log, ":CONSOLE", "a script error or a breach of the page's own policy")
	assert.Zero(t, strays.Load(), "the page loaded something else")
	assert.Equal(t, 8, strings.Count(body, "<canvas"))
	for _, want := range []string{
		`u-value">333%<`, `u-value">17<`, `u-value">93%<`, // the legends hold the newest sample
		`class="overloaded"`,
		"with 30 waiting because group",
		"Time of the cgroup v2 against 1.25 CPUs (parent cgroup v2 quota)",
		`>&lt;img src=x onerror="alert(1)"&gt;</td>`,
		`>&lt;b&gt;shop&lt;/b&gt;</h1>`, `>GET /&lt;i&gt;</td>`, `>42 ms</td>`, `class="bad" data-label="Refused">100%<`,
		`>tax</td>`, `data-label="Breaker">closed<`, `>holding</td>`, `>more gave no gain</td>`,
		"The server is not answering (status 502). This is the state at",
	} {
		assert.Contains(t, body, want)
	}
}
