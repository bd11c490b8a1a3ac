package testbed

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == Subcommand {
		os.Exit(Main(os.Args[2:]))
	}
	os.Exit(m.Run())
}

func newBed(t *testing.T) *Bed {
	if runtime.GOOS == "windows" {
		t.Skip("it needs Unix signals")
	}
	b, err := New()
	require.NoError(t, err)
	t.Cleanup(b.Close)
	return b
}

func installed(t *testing.T) *Bed {
	if err := Installed("initdb", "postgres", "haproxy", "prometheus"); err != nil {
		t.Skipf("the reference deployment is not tested:\n%v", err)
	}
	return newBed(t)
}

func TestEveryMissingProgramIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	defer func(dirs []string) { offPath = dirs }(offPath)
	offPath = nil
	_, err := new(Bed).Deploy(t.Context())
	for _, want := range []string{"initdb is not", "postgres is not", "apt install postgresql", "haproxy is not", "prometheus is not"} {
		assert.ErrorContains(t, err, want)
	}
}

// The subtests share one deployment, which takes seconds to start.
func TestTheDeployment(t *testing.T) {
	b := installed(t)
	_, taxFlag, err := b.Dependency(t.Context(), "tax") // for the panels on dependencies
	require.NoError(t, err)
	s, err := b.Deploy(t.Context(), taxFlag...)
	require.NoError(t, err)

	send := func(t *testing.T, protocol engine.Protocol) {
		plan := s.Traffic(s.Proxy, protocol)
		plan.Pods, plan.Timeout, plan.Even = 4, 30*time.Second, true
		plan.Stages = []engine.Stage{{Duration: 300 * time.Millisecond, Rate: 100}}
		for i := range plan.Requests {
			plan.Requests[i].Weight = 1
		}
		result, err := engine.Run(t.Context(), plan)
		require.NoError(t, err)
		// A starved machine may shed, but nothing may fail.
		outcomes := result.Total().Requests.Sum()
		require.Positive(t, outcomes.Count(engine.OK), result.Errors)
		require.Equal(t, outcomes.Total(), outcomes.Count(engine.OK)+outcomes.Count(engine.Refused), result.Errors)
	}

	t.Run("each protocol passes the proxy", func(t *testing.T) {
		for _, protocol := range []engine.Protocol{engine.HTTP1, engine.HTTP2, engine.GRPC} {
			send(t, protocol)
		}
	})
	t.Run("each query of the dashboard has data", func(t *testing.T) { testDashboard(t, s) })
	t.Run("each series of the rules exists", func(t *testing.T) {
		rules, err := os.ReadFile(s.dir + "/rules.yml")
		require.NoError(t, err)
		for _, selector := range regexp.MustCompile(`headgate_\w+(\{[^}]*\})?`).FindAllString(string(rules), -1) {
			awaitData(t, s, selector)
		}
	})
	t.Run("a killed replica is passed over and can be replaced", func(t *testing.T) {
		s.Replicas[1].Close()
		require.Error(t, s.Exited())
		send(t, engine.HTTP1)
		require.NoError(t, s.Replicas[1].Start(t.Context()))
		require.NoError(t, s.callerOf(s.Replicas[1].HTTP).get(t.Context(), "/readyz", nil))
		require.NoError(t, s.Exited())
	})
	t.Run("a pause of the database stops open connections too", func(t *testing.T) {
		conn, err := pgx.Connect(t.Context(), s.db)
		require.NoError(t, err)
		defer conn.Close(context.Background())
		resume, err := s.PauseDatabase()
		require.NoError(t, err)
		answered := make(chan error)
		go func() { answered <- conn.Ping(t.Context()) }()
		select {
		case err := <-answered:
			require.NoError(t, resume())
			t.Fatalf("a paused database answered: %v", err)
		case <-time.After(200 * time.Millisecond):
		}
		require.NoError(t, resume())
		require.NoError(t, <-answered)
	})
	t.Run("the books balance", func(t *testing.T) {
		audit, err := s.Audit(t.Context())
		require.NoError(t, err)
		assert.Positive(t, audit.Approved)
		assert.True(t, audit.Sound(), audit)
	})
	t.Run("nothing is left", func(t *testing.T) {
		s.Close()
		assert.NoDirExists(t, s.dir)
		for _, p := range s.servers {
			assert.Error(t, p.Exited())
		}
		_, err := net.Dial("tcp", s.Replicas[1].HTTP)
		assert.Error(t, err)
	})
}

// awaitData waits for a scrape that gives expr a value; a rate needs two.
func awaitData(t *testing.T, s *Deployment, expr string) {
	t.Helper()
	for limit := time.Now().Add(30 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		data, err := s.Query(t.Context(), expr)
		require.NoError(t, err)
		if len(data) > 0 {
			return
		}
		require.True(t, time.Now().Before(limit), "no data for %s", expr)
	}
}

func testDashboard(t *testing.T, s *Deployment) {
	text, err := os.ReadFile("../../../example-ledger/deploy/dashboard.json")
	require.NoError(t, err)
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Targets []struct{ Expr string }
		}
	}
	require.NoError(t, json.Unmarshal(text, &dashboard))
	fill := strings.NewReplacer("$job", "ledger", "$instance", ".*", "$__rate_interval", "1m").Replace
	labelValues := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			awaitData(t, s, labelValues.ReplaceAllString(fill(variable.Query), `count by ($2) ($1) unless on ($2) vector(1)`))
		}
	}
	require.NotEmpty(t, dashboard.Panels)
	for _, panel := range dashboard.Panels {
		require.NotEmpty(t, panel.Targets)
		for _, target := range panel.Targets {
			awaitData(t, s, fill(target.Expr))
		}
	}
}
