package report

import (
	"encoding/json"
	"io"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/priority"
)

// The keys of these types are a promise to scripts: add to them, never rename.
type (
	summary struct {
		Version    int             `json:"version"`
		Verdict    results.Verdict `json:"verdict"`
		Comparison string          `json:"comparison,omitempty"`
		Tests      []testSummary   `json:"tests"`
	}
	testSummary struct {
		Kind     results.Kind      `json:"kind"`
		Title    string            `json:"title"`
		Started  time.Time         `json:"started"`
		Verdict  results.Verdict   `json:"verdict"`
		Setup    []results.Setting `json:"setup,omitempty"`
		Capacity float64           `json:"capacity_per_s,omitempty"`
		Checks   []results.Check   `json:"checks,omitempty"`
		Runs     []runSummary      `json:"runs"`
	}
	runSummary struct {
		Name           string                     `json:"name"`
		Seconds        float64                    `json:"duration_s"`
		Interrupted    bool                       `json:"interrupted"`
		Invalid        []engine.Problem           `json:"invalid,omitempty"`
		Requests       int64                      `json:"requests"`
		Offered        float64                    `json:"offered_per_s"`
		Sent           float64                    `json:"sent_per_s"`
		Goodput        float64                    `json:"goodput_per_s"`
		Success        float64                    `json:"success_ratio"`
		Outcomes       engine.Tally               `json:"outcomes"`
		ByPriority     engine.Table               `json:"outcomes_by_priority"`
		ByName         map[string]engine.Tally    `json:"outcomes_by_request,omitempty"`
		LatencyByName  map[string]latencies       `json:"success_latency_ms_by_request,omitempty"`
		Attempts       engine.Tally               `json:"attempt_outcomes"`
		PerRequest     float64                    `json:"attempts_per_request"`
		Earned         float64                    `json:"attempts_per_request_without_starting_balances"`
		RetryShare     float64                    `json:"retry_share"`
		SuccessLatency latencies                  `json:"success_latency_ms,omitzero"`
		RefusalLatency latencies                  `json:"refusal_latency_ms,omitzero"`
		FailureLatency latencies                  `json:"failure_latency_ms,omitzero"`
		Lag            latencies                  `json:"generator_lag_ms,omitzero"`
		Errors         map[string]int64           `json:"errors,omitempty"`
		Faults         []faultSummary             `json:"faults,omitempty"`
		ServerRefusals map[string]int64           `json:"server_refusals,omitempty"`
		Audit          *results.Audit             `json:"audit,omitempty"`
		PriorityShare  map[priority.Level]float64 `json:"success_ratio_by_priority"`
	}
	latencies struct {
		Min  float64 `json:"min"`
		Mean float64 `json:"mean"`
		P50  float64 `json:"p50"`
		P90  float64 `json:"p90"`
		P95  float64 `json:"p95"`
		P99  float64 `json:"p99"`
		Max  float64 `json:"max"`
	}
	faultSummary struct {
		Name  string  `json:"name"`
		Start float64 `json:"start_s"`
		End   float64 `json:"end_s"`
		// Null means not while it was watched.
		Recovery *float64 `json:"recovery_s"`
		Settling *float64 `json:"retries_usual_s"`
	}
)

// JSON writes the figures of the files for a script to read.
func JSON(w io.Writer, files ...*results.File) error {
	s := summary{Version: 1, Verdict: results.Overall(files...), Comparison: files[len(files)-1].Comparison}
	for _, f := range files {
		test := testSummary{Kind: f.Kind, Title: f.Title, Started: f.Started, Verdict: results.Overall(f), Setup: f.Setup, Capacity: f.Capacity, Checks: f.Checks}
		for _, r := range f.Runs {
			test.Runs = append(test.Runs, summarize(newColumn(f, r)))
		}
		s.Tests = append(s.Tests, test)
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(s)
}

func summarize(c column) runSummary {
	s := runSummary{
		Name: c.Name, Seconds: c.sum.Duration.Seconds(), Interrupted: c.Interrupted, Invalid: c.Invalid,
		Requests: c.requests.Total(), Offered: c.sum.Offered(), Sent: c.sent(), Goodput: c.goodput, Success: c.requests.SuccessRatio(),
		Outcomes: c.requests, ByPriority: c.sum.Requests, ByName: c.ByName, Attempts: c.attempts,
		PerRequest: c.sum.AttemptsPerRequest(), Earned: c.EarnedAttempts(), RetryShare: c.sum.RetryShare(),
		SuccessLatency: spread(c.sum.SuccessLatency), RefusalLatency: spread(c.sum.RefusalLatency),
		FailureLatency: spread(c.sum.FailureLatency), Lag: spread(c.Lag),
		Errors: c.Errors, Audit: c.Audit, ServerRefusals: c.ServerRefusals, PriorityShare: make(map[priority.Level]float64),
		LatencyByName: make(map[string]latencies),
	}
	for name, h := range c.LatencyByName {
		if len(h) > 0 {
			s.LatencyByName[name] = spread(h)
		}
	}
	for level, tally := range c.sum.Requests {
		s.PriorityShare[level] = tally.SuccessRatio()
	}
	seconds := func(r results.Delay) *float64 {
		if !r.Back {
			return nil
		}
		return new(r.After.Seconds())
	}
	for i, f := range c.Faults {
		s.Faults = append(s.Faults, faultSummary{f.Name, f.Start.Seconds(), f.End.Seconds(), seconds(c.Recovery(i)), seconds(c.Settling(i))})
	}
	return s
}

func spread(h engine.Histogram) latencies {
	at := func(p float64) float64 { return millis(h.Percentile(p)) }
	return latencies{at(0), millis(h.Mean()), at(50), at(90), at(95), at(99), at(100)}
}

func millis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
