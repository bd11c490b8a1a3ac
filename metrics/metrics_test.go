package metrics

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/series"
	"github.com/headgate-go/headgate/priority"
	"github.com/headgate-go/headgate/shed"
)

func scrapeLines(t testing.TB, reg prometheus.Gatherer) []string {
	t.Helper()
	families, err := reg.Gather()
	require.NoError(t, err)
	var text strings.Builder
	for _, family := range families {
		_, err := expfmt.MetricFamilyToText(&text, family)
		require.NoError(t, err)
	}
	return strings.Split(text.String(), "\n")
}

func scrapeStats(t *testing.T, s admission.Stats) []string {
	reg := prometheus.NewPedanticRegistry()
	require.NoError(t, reg.Register(newCollector(func() admission.Stats { return s })))
	return scrapeLines(t, reg)
}

func registeredController(t testing.TB) (*admission.Controller, *prometheus.Registry) {
	ctrl, err := admission.New(admission.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { ctrl.Close() })
	reg := prometheus.NewPedanticRegistry()
	require.NoError(t, Register(reg, ctrl))
	return ctrl, reg
}

func TestEveryStatisticIsExported(t *testing.T) {
	s := admission.Stats{
		Mode: admission.Observe, Overloaded: true, Draining: true, Load: 2.5, Streams: 3, Retries: 4, IgnoredHeaders: 5,
		CPU:          shed.Reading{Use: 0.9, Allowance: 1.25, Source: "cgroup v2", AllowanceSource: "cgroup v2 quota"},
		CPUThreshold: 0.8, CPUShedShare: 0.5,
		Groups: []admission.GroupStats{{}, {Name: "db", Limit: 8, InFlight: 7, Queued: 6, LIFO: true, Latency: 9 * time.Millisecond, State: "holding"}},
		Routes: []admission.RouteStats{{Group: "db", Name: "GET /a", Busy: 3 * time.Second, Refused: 13, Finished: [admission.OutcomeCount]uint64{admission.Failed: 14}}},
		Waits:  admission.Waits{Count: 3, Sum: 2 * time.Second, Buckets: []admission.WaitBucket{{UpTo: time.Millisecond, Count: 1}, {UpTo: time.Second, Count: 2}}},
	}
	s.Admitted[priority.High.Index()] = 100
	s.Refused[priority.Low.Index()][admission.CPU] = 20
	s.WouldRefuse[priority.Normal.Index()][admission.Expired] = 11
	s.Finished[priority.Critical.Index()][admission.Abandoned] = 12
	assert.Subset(t, scrapeStats(t, s), strings.Split(`headgate_requests_total 120
headgate_admitted_total{priority="high"} 100
headgate_refused_total{priority="low",reason="cpu"} 20
headgate_refused_total{priority="critical",reason="queue_full"} 0
headgate_would_refuse_total{priority="normal",reason="expired"} 11
headgate_finished_total{outcome="abandoned",priority="critical"} 12
headgate_retries_total 4
headgate_ignored_headers_total 5
headgate_mode{mode="enforce"} 0
headgate_mode{mode="observe"} 1
headgate_mode{mode="off"} 0
headgate_overloaded 1
headgate_pacing 0
headgate_draining 1
headgate_load_ratio 2.5
headgate_streams 3
headgate_limit{group=""} 0
headgate_limit{group="db"} 8
headgate_limit_state{group="db",state="holding"} 1
headgate_route_finished_total{group="db",outcome="failed",route="GET /a"} 14
headgate_route_refused_total{group="db",route="GET /a"} 13
headgate_route_busy_seconds_total{group="db",route="GET /a"} 3
headgate_in_flight{group="db"} 7
headgate_queue_length{group="db"} 6
headgate_queue_lifo{group="db"} 1
headgate_latency_seconds{group="db"} 0.009
headgate_queue_wait_seconds_bucket{le="0.001"} 1
headgate_queue_wait_seconds_bucket{le="+Inf"} 3
headgate_queue_wait_seconds_sum 2
headgate_cpu_readable 1
headgate_cpu_use_ratio 0.9
headgate_cpu_allowance_cores 1.25
headgate_cpu_info{allowance_source="cgroup v2 quota",source="cgroup v2"} 1
headgate_cpu_threshold_ratio 0.8
headgate_cpu_shed_ratio 0.5`, "\n"))
}

func TestUnreadableCPUIsNotExportedAsIdle(t *testing.T) {
	lines := scrapeStats(t, admission.Stats{CPU: shed.Reading{Err: errors.New("gone")}})
	assert.Contains(t, lines, "headgate_cpu_readable 0")
	assert.NotContains(t, strings.Join(lines, "\n"), "headgate_cpu_use_ratio")
}

func TestAnyGroupNameKeepsASeriesOfItsOwn(t *testing.T) {
	var s admission.Stats
	for i, name := range []string{"\xff", "\xfe", `"\xff"`, "a\"} 1\nb", "café"} {
		s.Groups = append(s.Groups, admission.GroupStats{Name: name, Limit: i + 1})
	}
	assert.Subset(t, scrapeStats(t, s), []string{
		`headgate_limit{group="\"\\xff\""} 1`,
		`headgate_limit{group="\"\\xfe\""} 2`,
		`headgate_limit{group="a\"} 1\nb"} 4`,
		`headgate_limit{group="café"} 5`,
	})
}

func TestSeriesDoNotGrowWithTraffic(t *testing.T) {
	ctrl, reg := registeredController(t)
	send := func(from, to int) {
		for i := from; i < to; i++ {
			name := fmt.Sprint(i)
			permit, err := ctrl.Acquire(t.Context(), admission.Request{Route: name, Tenant: name, Group: name})
			require.NoError(t, err)
			permit.Release(admission.Succeeded)
		}
	}
	send(0, 2*admission.MaxGroups)
	before := len(scrapeLines(t, reg))
	send(2*admission.MaxGroups, 100_000)
	after := scrapeLines(t, reg)
	assert.Len(t, after, before)
	assert.Contains(t, after, "headgate_requests_total 100000")
}

func TestAFloodShowsAmongThousandsOfRoutes(t *testing.T) {
	routes := make([]admission.RouteStats, 2000)
	for i := range routes {
		routes[i] = admission.RouteStats{Name: fmt.Sprint(i), Busy: time.Hour, Refused: 1e9}
	}
	routes[1998], routes[1999] = admission.RouteStats{Name: "dear"}, admission.RouteStats{Name: "flood"}
	reg := prometheus.NewPedanticRegistry()
	require.NoError(t, reg.Register(newCollector(func() admission.Stats { return admission.Stats{Routes: slices.Clone(routes)} })))
	scrapeLines(t, reg)

	for i := range routes {
		routes[i].Refused++
		routes[i].Busy += time.Second
	}
	routes[1998].Busy, routes[1999].Refused = time.Minute, 500
	lines := scrapeLines(t, reg)
	assert.Contains(t, lines, `headgate_route_refused_total{group="",route="flood"} 500`)
	assert.Contains(t, lines, `headgate_route_busy_seconds_total{group="",route="dear"} 60`)
	assert.Equal(t, series.MaxRoutes, strings.Count(strings.Join(lines, "\n"), "headgate_route_refused_total{"))
}

func TestSeriesFollowConventionsAndAreDocumented(t *testing.T) {
	_, reg := registeredController(t)
	problems, err := testutil.GatherAndLint(reg)
	require.NoError(t, err)
	assert.Empty(t, problems)

	manual, err := os.ReadFile("../docs/metrics.md")
	require.NoError(t, err)
	for _, family := range series.Server {
		assert.Contains(t, string(manual), "`"+prefix+family.Name+"`")
	}
	assert.Contains(t, string(manual), "`"+prefix+series.WaitName+"`")
}

func TestRegisterReportsMistakes(t *testing.T) {
	ctrl, reg := registeredController(t)
	assert.ErrorAs(t, Register(reg, ctrl), new(prometheus.AlreadyRegisteredError))
	assert.ErrorContains(t, Register(nil, ctrl), "not nil")
	assert.ErrorContains(t, Register(reg, nil), "not nil")

	shared := prometheus.NewPedanticRegistry()
	for _, name := range []string{"a", "b"} {
		require.NoError(t, Register(prometheus.WrapRegistererWith(prometheus.Labels{"controller": name}, shared), ctrl))
	}
	assert.Contains(t, scrapeLines(t, shared), `headgate_requests_total{controller="b"} 0`)
}

func BenchmarkScrape(b *testing.B) {
	_, reg := registeredController(b)
	for b.Loop() {
		scrapeLines(b, reg)
	}
}
