package main

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
)

func TestRunSendsTheMixOfAScenario(t *testing.T) {
	t.Parallel()
	var keys sync.Map
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, replayed := keys.LoadOrStore(r.Header.Get("Idempotency-Key"), true)
		switch {
		case r.URL.Path == "/browse":
			w.WriteHeader(http.StatusServiceUnavailable)
		case replayed || r.ProtoMajor != 2 || r.Method != http.MethodPost || r.Header.Get("X-Request-Priority") != "critical":
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	path := filepath.Join(t.TempDir(), "shop.yaml")
	require.NoError(t, os.WriteFile(path, []byte(`
protocol: http2
insecure: true
stages:
  - {rate: 100/s, duration: 200ms}
  - {rate: 200/s, duration: 200ms}
requests:
  - {path: /pay, priority: critical, body: {amount: 1}, idempotency-key: true}
  - {path: /browse, priority: low}
thresholds: {goodput: 99%, recovery: 1s}
`), 0o600))

	test := loadtest(t.Context(), "run", path, server.URL, "-json").summary(t).Tests[0]
	outcomes := test.Runs[0].Outcomes
	assert.EqualValues(t, 60, outcomes.Total())
	assert.Positive(t, outcomes["ok"])
	assert.Positive(t, outcomes["refused:http_503"])
	assert.Zero(t, outcomes.Count(engine.Declined))
	require.Len(t, test.Checks, 1)
	assert.False(t, test.Checks[0].Passed)
}

func TestSecretsStayOutAndServerTextStaysText(t *testing.T) {
	t.Parallel()
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
		md, _ := metadata.FromIncomingContext(ctx)
		return nil, status.Errorf(codes.Internal, "<script>alert(1)</script>\x1b[2J %v %v %v", md["authorization"], md["x-pin"], req)
	}))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	reflection.Register(server)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go server.Serve(listener) //nolint:errcheck // Stop ends it
	defer server.Stop()

	dir := t.TempDir()
	saved, page, picture := filepath.Join(dir, "r.json"), filepath.Join(dir, "r.html"), filepath.Join(dir, "r.svg")
	o := loadtest(t.Context(), "run", "-duration", "200ms", "-name", "<b>mine</b>", "-output", saved, "-report", page, "-svg", picture,
		"-header", "Authorization: Bearer opensesame", "-header", "X-Pin: pikes", "-body", `{"service":"password=swordfish"}`,
		"grpc://ann:hunter@"+listener.Addr().String()+"/grpc.health.v1.Health/Check?key=marlin")

	html := readFile(t, page)
	for _, text := range []string{o.out, o.notes, readFile(t, saved), html, readFile(t, picture)} {
		for _, secret := range []string{"opensesame", "pikes", "swordfish", "hunter", "marlin", "\x1b"} {
			assert.NotContains(t, text, secret)
		}
	}
	assert.Contains(t, o.out, "<script>alert(1)</script>")
	assert.Contains(t, html, "&lt;script&gt;alert(1)")
	assert.NotRegexp(t, `<script|<b>`, html+readFile(t, picture))
}

func TestInterruptKeepsWhatWasMeasured(t *testing.T) {
	t.Parallel()
	ctx, interrupt := context.WithCancel(t.Context())
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { interrupt() }))
	defer server.Close()
	saved := filepath.Join(t.TempDir(), "r.json")
	live := loadtest(ctx, "run", "-duration", "1h", "-json", "-output", saved, server.URL)
	s := live.summary(t)
	assert.Equal(t, results.Interrupted, s.Verdict)
	assert.Positive(t, s.Tests[0].Runs[0].Requests)
	assert.JSONEq(t, live.out, loadtest(t.Context(), "report", "-json", saved).out)
}

func TestSweepGoesPastTheCapacity(t *testing.T) {
	t.Parallel()
	var lock sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		lock.Lock()
		defer lock.Unlock()
		if r.Context().Err() == nil {
			time.Sleep(5 * time.Millisecond)
		}
	}))
	defer server.Close()
	page := filepath.Join(t.TempDir(), "sweep.html")
	var o outcome
	// A starved machine can stand still for all of so short a measurement.
	for range 10 {
		o = loadtest(t.Context(), "sweep", "-step", "400ms", "-timeout", "200ms", "-json", "-report", page, server.URL)
		if !strings.Contains(o.notes, "no request succeeded") {
			break
		}
	}
	s := o.summary(t)
	assert.InDelta(t, 110, s.Tests[0].Capacity, 110)
	assert.Contains(t, readFile(t, page), "goodput, requests/s")
	// A sweep ends at the first step that the generator cannot keep up with.
	if s.Verdict != results.Invalid {
		assert.Len(t, s.Tests[0].Runs, len(sweepLoads))
	}
}

func TestARedirectShowsAndTheTargetsPathIsNotStored(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.RedirectHandler("/login", http.StatusFound))
	defer server.Close()
	saved := filepath.Join(t.TempDir(), "r.json")
	o := loadtest(t.Context(), "run", "-duration", "200ms", "-json", "-output", saved, server.URL+"/hooks/opensesame")
	assert.Positive(t, o.summary(t).Tests[0].Runs[0].Outcomes["ok:http_302"])
	assert.NotContains(t, o.out+o.notes+readFile(t, saved), "opensesame")
}

func TestWorkersWithGeneratedValuesAndFiguresForEachRequest(t *testing.T) {
	t.Parallel()
	var ids sync.Map
	var inFlight atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.LessOrEqual(t, inFlight.Add(1), int64(2))
		defer inFlight.Add(-1)
		if _, repeated := ids.LoadOrStore(r.URL.Path, true); !repeated {
			time.Sleep(20 * time.Millisecond)
			w.WriteHeader(http.StatusCreated)
		}
	}))
	defer server.Close()
	path := filepath.Join(t.TempDir(), "shop.yaml")
	require.NoError(t, os.WriteFile(path, []byte(`
workers: 2
duration: 1s
timeout: 1m
requests:
  - {name: create, path: "/items/${uuid()}", expect-status: 201, thresholds: {p50: 10ms}}
  - {name: list, path: /items, expect-text: teapot}
`), 0o600))
	saved := filepath.Join(t.TempDir(), "r.json")
	test := loadtest(t.Context(), "run", path, server.URL, "-json", "-output", saved).summary(t).Tests[0]
	run := test.Runs[0]
	assert.Equal(t, engine.Tally{"ok": run.ByRequest["create"].Total()}, run.ByRequest["create"])
	assert.Equal(t, engine.Tally{"unexpected:text": run.ByRequest["list"].Total()}, run.ByRequest["list"])
	assert.Greater(t, run.Latency["create"].P50, 19.0)
	assert.Equal(t, "p50 of create", test.Checks[0].Name)
	assert.False(t, test.Checks[0].Passed)
	assert.Regexp(t, `Request: list\n +unexpected: text +\d+\n +succeeded +0%`, loadtest(t.Context(), "report", saved).out)
}

func TestEachRowOfASweepAddsUp(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/broken" {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	defer server.Close()
	path := filepath.Join(t.TempDir(), "shop.yaml")
	require.NoError(t, os.WriteFile(path, []byte("requests: [{path: /fine}, {path: /broken}]"), 0o600))
	out := loadtest(t.Context(), "sweep", "-report=", "-rates=100", "-step=1s", "-timeout=1m", path, server.URL).out
	rows := regexp.MustCompile(`(?m)^(?:step 1|  GET /fine|  GET /broken).*?(?: +([\d.]+)%)(?: +([\d.]+)%)(?: +([\d.]+)%)(?: +([\d.]+)%)`).FindAllStringSubmatch(out, -1)
	require.Len(t, rows, 3, out)
	for _, row := range rows {
		var sum float64
		for _, cell := range row[1:] {
			share, err := strconv.ParseFloat(cell, 64)
			require.NoError(t, err)
			sum += share
		}
		assert.InDelta(t, 100, sum, 0.2, row[0])
	}
}

// It runs alone, since the other tests would make its generator late.
func TestHarmTellsAGuardThatRefusesABatchJobFromNone(t *testing.T) {
	dir := t.TempDir()
	measure := func(name string, limit int64) string {
		var inFlight atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			defer inFlight.Add(-1)
			if inFlight.Add(1) > limit {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			time.Sleep(20 * time.Millisecond)
		}))
		defer server.Close()
		saved := filepath.Join(dir, name)
		// An invalid run says nothing of the service, and is repeated as a user would.
		s := summary{Verdict: results.Invalid}
		for start := time.Now(); s.Verdict == results.Invalid; {
			require.Less(t, time.Since(start), 3*time.Minute, "every run was invalid")
			s = loadtest(t.Context(), "harm", "-json", "-rate=20", "-duration=500ms", "-output", saved, server.URL).summary(t)
		}
		require.Len(t, s.Tests[0].Runs, 3)
		assert.Equal(t, limit < 50, s.Tests[0].Runs[2].Outcomes.Count(engine.Refused) > 0)
		return saved
	}
	bare, guarded := measure("bare.json", 1000), measure("guarded.json", 5)
	s := loadtest(t.Context(), "report", "-json", bare, guarded).summary(t)
	assert.Equal(t, results.Missed, s.Verdict)
	assert.Contains(t, s.Comparison, "guarded: batch: lost")
	assert.Contains(t, loadtest(t.Context(), "report", bare, bare).out, "No harm")
}
