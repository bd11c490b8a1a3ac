package results

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
)

const (
	// A run is slowed if it takes slowdown times as long as it should, plus noise.
	slowdown = 2
	noise    = 10 * time.Millisecond
	// A p99 of fewer successes is one slow request.
	leastForP99 = 100
)

// JudgeHarm records whether a run of a test for harm lost requests or was slowed.
// The file's first run is the steady one, at half the capacity. In a later open
// loop a request may also have to wait for a backlog that lasts for busy.
func (f *File) JudgeHarm(r *Run, busy time.Duration) {
	steady, total := f.Runs[0].Total(), r.Total()
	requests := total.Requests.Sum()
	lost := requests.Total() - requests.Count(engine.OK)
	f.Record(r, "lost", "none", fmt.Sprintf("%d of %d", lost, requests.Total()), lost == 0)
	switch {
	case r == f.Runs[0] || len(steady.SuccessLatency) == 0:
	case r.Workers > 0:
		// The workers are held back by the capacity, or else by the latency.
		least := min(2*steady.Offered(), float64(r.Workers)/steady.SuccessLatency.Mean().Seconds()) / slowdown
		f.Record(r, "speed", fmt.Sprintf("at least %.0f/s", least), fmt.Sprintf("%.0f/s", total.Goodput()), total.Goodput() >= least)
	default:
		limit := busy + slowdown*steady.SuccessLatency.Percentile(99) + noise
		f.judgeLatency(r, LatencyLimit{Percentile: 99, Limit: limit.Round(time.Millisecond)})
	}
}

// Compare says, in the second file, whether its runs lost more or were slower than
// those of the first, if both are single runs or tests for harm with the same load.
// For tests for harm the comparison is the verdict, and another load is an error.
func Compare(before, after *File) error {
	if before.Kind != after.Kind || after.Kind != Load && after.Kind != Harm {
		return nil
	}
	if was := before.load(); was != after.load() && after.Kind == Harm {
		return fmt.Errorf("the two tests had different loads: repeat the second with the first one's (%s)", was)
	}
	if v := Overall(before, after); v == Invalid || v == Interrupted || before.load() != after.load() || len(before.Runs) != len(after.Runs) {
		return nil
	}
	found := new(File)
	for i, r := range after.Runs {
		found.compareRuns(before.Runs[i], r)
	}
	var harms []string
	for _, c := range found.Checks {
		if !c.Passed {
			harms = append(harms, fmt.Sprintf("%s: %s: %s", c.Run, c.Name, c.Got))
		}
	}
	if after.Comparison = "No harm: the second lost no more than the first, and was not slowed."; harms != nil {
		after.Comparison = "Harm: the second did worse than the first. " + strings.Join(harms, "; ") + "."
	}
	if after.Kind == Harm {
		before.Checks, after.Checks = nil, found.Checks
	}
	return nil
}

func (f *File) load() string {
	if i := slices.IndexFunc(f.Setup, func(s Setting) bool { return s.Name == "Load" }); i >= 0 {
		return f.Setup[i].Value
	}
	return ""
}

func (f *File) compareRuns(before, after *Run) {
	for _, name := range append([]string{""}, after.RequestNames()...) {
		was, wasLatency := before.Request(name)
		is, isLatency := after.Request(name)
		if was.Total() == 0 || is.Total() == 0 {
			continue
		}
		// Losses that the first run had too vary by chance: allow three standard deviations.
		wasLost, lost := 1-was.SuccessRatio(), 1-is.SuccessRatio()
		f.Record(after, ofRequest("lost", name), "no more than before", Percent(lost)+", was "+Percent(wasLost), lost <= wasLost+3*math.Sqrt(2*wasLost/float64(was.Total())))
		if wasP99, p99 := wasLatency.Percentile(99), isLatency.Percentile(99); min(wasLatency.Count(), isLatency.Count()) >= leastForP99 {
			f.Record(after, ofRequest("p99", name), "at most twice as long", Duration(p99)+", was "+Duration(wasP99), p99 <= slowdown*wasP99+noise)
		}
	}
	if was, is := before.Total().Goodput(), after.Total().Goodput(); after.Workers > 0 {
		f.Record(after, "speed", "at least 80% of before", fmt.Sprintf("%.0f/s, was %.0f/s", is, was), is >= 0.8*was)
	}
}
