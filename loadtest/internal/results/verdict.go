package results

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

// Check is one assertion about one run.
type Check struct {
	Run    string `json:"run"`
	Name   string `json:"name"`
	Want   string `json:"want"`
	Got    string `json:"got"`
	Passed bool   `json:"passed"`
}

// Verdict sums up a file.
type Verdict string

// The verdicts, from the best to the worst.
const (
	Passed      Verdict = "passed"
	Missed      Verdict = "missed"      // a check failed
	Invalid     Verdict = "invalid"     // the test itself failed, so the checks mean nothing
	Interrupted Verdict = "interrupted" // the test did not get to its end
)

// Overall returns the worst verdict of the files.
func Overall(files ...*File) Verdict {
	var missed, invalid bool
	for _, f := range files {
		if f.Interrupted {
			return Interrupted
		}
		missed = missed || slices.ContainsFunc(f.Checks, func(c Check) bool { return !c.Passed })
		invalid = invalid || slices.ContainsFunc(f.Runs, func(r *Run) bool { return len(r.Invalid) > 0 })
	}
	switch {
	case invalid:
		return Invalid
	case missed:
		return Missed
	}
	return Passed
}

// Thresholds are what a run must meet. A nil field asks for nothing.
type Thresholds struct {
	// Recovery and Settling bound [Run.Recovery] and [Run.Settling].
	Recovery, Settling *time.Duration
	// Goodput is the least number of successes a second, and Success and
	// CriticalSuccess the least shares of the requests that succeed.
	Goodput, Success, CriticalSuccess *float64
	// RetryShare is the greatest share of the attempts that may be retries.
	RetryShare *float64
	// Of two limits on the same figure, the later counts.
	Latency []LatencyLimit
}

// LatencyLimit bounds a percentile of one name in the mix, or of all requests.
type LatencyLimit struct {
	Request    string
	Percentile float64
	Limit      time.Duration
}

// Record adds a check, in place of any earlier one of that run and name.
func (f *File) Record(r *Run, name, want, got string, passed bool) {
	c := Check{r.Name, name, want, got, passed}
	if i := slices.IndexFunc(f.Checks, func(old Check) bool { return old.Run == c.Run && old.Name == c.Name }); i >= 0 {
		f.Checks[i] = c
		return
	}
	f.Checks = append(f.Checks, c)
}

// JudgeAudit records whether the run's audit found sound books.
func (f *File) JudgeAudit(r *Run) {
	a := r.Audit
	got := strings.Join(append([]string{fmt.Sprintf("%d lost, %d doubled, %d unexplained", a.Lost, a.Doubled, a.Unexplained)}, a.Faults...), "; ")
	if a.Sound() {
		got = fmt.Sprintf("all %d approvals are booked once", a.Approved)
	}
	f.Record(r, "audit", "sound books", got, a.Sound())
}

// ExcuseOtherWork makes the runs that missed a check invalid, if other programs
// took enough of the machine's CPUs to be the cause. A game day needs two CPUs,
// and the others may be their hyperthreads. Nothing excuses unsound books.
func (f *File) ExcuseOtherWork(taken float64, cpus int) {
	if taken < max(0.05, float64(cpus-2)/2) || slices.ContainsFunc(f.Runs, func(r *Run) bool { return r.Audit != nil && !r.Audit.Sound() }) {
		return
	}
	for _, r := range f.Runs {
		if slices.ContainsFunc(f.Checks, func(c Check) bool { return c.Run == r.Name && !c.Passed }) {
			r.Invalid = append(r.Invalid, engine.Problem{
				Cause:  fmt.Sprintf("the machine was busy: other work took %.2f of its %d CPUs", taken, cpus),
				Remedy: "repeat the test on an otherwise idle machine",
			})
		}
	}
}

// Judge records how the run meets the thresholds. A threshold on something that
// the run does not have, such as critical requests, is missed.
func (f *File) Judge(r *Run, t Thresholds) {
	if r.Interrupted {
		return
	}
	within := func(name string, limit *time.Duration, measure func(int) Delay) {
		if limit != nil && len(r.Faults) == 0 {
			f.Record(r, name, "within "+limit.String(), "the run had no fault", false)
		} else if limit != nil {
			worst := r.Worst(measure)
			f.Record(r, name, "within "+limit.String(), worst.String(), worst.Back && worst.After <= *limit)
		}
	}
	within("recovery", t.Recovery, r.Recovery)
	within("retries back to usual", t.Settling, r.Settling)

	total := r.Total()
	succeeds := func(name string, least *float64, tally engine.Tally) {
		got := Percent(tally.SuccessRatio())
		if tally.Total() == 0 {
			got = "there was no such request"
		}
		if least != nil {
			f.Record(r, name, fmt.Sprintf("at least %.6g%%", 100**least), got, tally.Total() > 0 && tally.SuccessRatio() >= *least)
		}
	}
	succeeds("goodput", t.Success, total.Requests.Sum())
	succeeds("critical success", t.CriticalSuccess, total.Requests.Sum(priority.Critical))
	if least := t.Goodput; least != nil {
		f.Record(r, "goodput", fmt.Sprintf("at least %g/s", *least), fmt.Sprintf("%.1f/s", total.Goodput()), total.Goodput() >= *least)
	}
	if most := t.RetryShare; most != nil {
		f.Record(r, "retry share", fmt.Sprintf("at most %.6g%%", 100**most), Percent(total.RetryShare()), total.RetryShare() <= *most)
	}
	for _, limit := range t.Latency {
		f.judgeLatency(r, limit)
	}
}

// judgeLatency ranks the requests that timed out after the successes. Otherwise a
// service would meet the limit by never answering its slowest requests.
func (f *File) judgeLatency(r *Run, l LatencyLimit) {
	tally, latency := r.Request(l.Request)
	ok, timedOut := float64(latency.Count()), float64(tally.Count(engine.TimedOut))
	got, passed := "no request succeeded", false
	if rank := l.Percentile * (ok + timedOut) / max(ok, 1); rank > 100 {
		got = Percent(timedOut/(ok+timedOut)) + " timed out"
	} else if ok > 0 {
		got, passed = Duration(latency.Percentile(rank)), latency.Percentile(rank) <= l.Limit
	}
	f.Record(r, ofRequest(fmt.Sprintf("p%g", l.Percentile), l.Request), "at most "+l.Limit.String(), got, passed)
}

func ofRequest(figure, request string) string {
	return strings.TrimSuffix(figure+" of "+request, " of ")
}

// Duration formats a latency.
func Duration(d time.Duration) string {
	switch {
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.2f ms", 1000*d.Seconds())
	case d < time.Second:
		return fmt.Sprintf("%.0f ms", 1000*d.Seconds())
	}
	return fmt.Sprintf("%.2f s", d.Seconds())
}

// Percent formats a share. Only all is 100%, and only nothing is 0%.
func Percent(share float64) string {
	switch {
	case share == 0 || share == 1:
		return fmt.Sprintf("%.0f%%", 100*share)
	case share > 0.999 && share < 1:
		return fmt.Sprintf("%.3f%%", min(100*share, 99.999))
	case share > 0.99:
		return fmt.Sprintf("%.2f%%", 100*share)
	case share < 0.001:
		return fmt.Sprintf("%.3f%%", max(100*share, 0.001))
	}
	return fmt.Sprintf("%.1f%%", 100*share)
}
