package results

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
)

// Delay says when, after a fault, something was back to normal.
type Delay struct {
	// Back is false if that did not happen while it was watched.
	Back bool
	// After counts from the end of the fault, up to that moment or else to the
	// end of the watch.
	After time.Duration
}

func (r Delay) String() string {
	switch {
	case r.Back:
		return fmt.Sprintf("%.1f s", r.After.Seconds())
	case r.After < engine.RecoveryHold:
		return "not watched"
	}
	return fmt.Sprintf("not in %g s", r.After.Round(engine.BucketWidth).Seconds())
}

// watch returns the timeline up to the fault after the i-th, and the Delay of
// something that did not come back in it.
func (r *Run) watch(i int) ([]engine.Bucket, Delay) {
	end := r.Duration
	if i+1 < len(r.Faults) {
		end = min(end, r.Faults[i+1].Start)
	}
	return r.Timeline[:min(len(r.Timeline), int(end/engine.BucketWidth))], Delay{After: max(0, end-r.Faults[i].End)}
}

// Recovery returns when, after the i-th fault, requests succeeded at the first
// attempt again. See [engine.Result.Recovery].
func (r *Run) Recovery(i int) Delay {
	timeline, never := r.watch(i)
	if after, ok := (&engine.Result{Timeline: timeline}).Recovery(r.Faults[i].End); ok {
		return Delay{Back: true, After: after}
	}
	return never
}

// Before returns the middle of the calm before the first fault. At its start
// connections and caches warm up, and the requests at its end meet the fault.
func (r *Run) Before() engine.Summary {
	calm := r.Faults[0].Start
	return r.Window(calm/4, calm*3/4)
}

// Settling returns when, after the i-th fault, retries were back at their usual
// share: the start of the first [engine.RecoveryHold] in which their share of
// the attempts was at most one point above that before the first fault.
func (r *Run) Settling(i int) Delay {
	const hold = int(engine.RecoveryHold / engine.BucketWidth)
	timeline, never := r.watch(i)
	usual, end := r.Before().RetryShare()+0.01, r.Faults[i].End
	for first := int(end / engine.BucketWidth); first+hold <= len(timeline); first++ {
		var retries, attempts int64
		for _, b := range timeline[first : first+hold] {
			retries += b.Retries
			attempts += b.Attempts.Sum().Total()
		}
		// A quiet period must not hide a first bucket that is still full of retries.
		if attempts > 0 && float64(retries) <= usual*float64(attempts) && timeline[first].RetryShare() <= usual {
			return Delay{Back: true, After: max(0, time.Duration(first)*engine.BucketWidth-end)}
		}
	}
	return never
}

// Worst returns the longest delay over all the faults.
func (r *Run) Worst(measure func(fault int) Delay) Delay {
	worst := Delay{Back: true}
	for i := range r.Faults {
		this := measure(i)
		if !this.Back {
			return this
		}
		worst.After = max(worst.After, this.After)
	}
	return worst
}

// EarnedAttempts returns the attempts for each request, leaving out as many
// retries as the starting balances of the retry budgets could pay for.
func (r *Run) EarnedAttempts() float64 {
	total := r.Total()
	requests := total.Requests.Sum().Total()
	return float64(total.Attempts.Sum().Total()-min(total.Retries, r.StartingRetries)) / float64(max(1, requests))
}

// Steady returns a sweep's step without its first half, in which queues fill.
func (r *Run) Steady() engine.Summary { return r.Window(r.Duration/2, r.Duration) }

// Valid reports whether the run went to its end, and says something about the service.
func (r *Run) Valid() bool { return !r.Interrupted && len(r.Invalid) == 0 }

// RequestNames returns the names in the mix, or none if there is only one.
func (r *Run) RequestNames() []string {
	if len(r.ByName) < 2 {
		return nil
	}
	return slices.Sorted(maps.Keys(r.ByName))
}

// Request returns the outcomes and the latency of the successes for a name in the
// mix, or for all requests if the name is "".
func (r *Run) Request(name string) (engine.Tally, engine.Histogram) {
	if name != "" {
		return r.ByName[name], r.LatencyByName[name]
	}
	total := r.Total()
	return total.Requests.Sum(), total.SuccessLatency
}

// weakest returns the name in the mix that succeeds least, and the share that does.
func (r *Run) weakest() (name string, share float64) {
	share = 1
	for _, n := range r.RequestNames() {
		if t := r.ByName[n]; t.Total() > 0 && t.SuccessRatio() < share {
			name, share = n, t.SuccessRatio()
		}
	}
	return name, share
}

// Shape describes a sweep by its valid steps: the load past which requests fail,
// which fail most, and what is left of the goodput at the highest load.
func (f *File) Shape() string {
	var peak, served float64
	var beyond []*Run // the steps after the last in which the whole mix was served
	for _, r := range f.Runs {
		if step := r.Steady(); r.Valid() {
			peak, beyond = max(peak, step.Throughput()), append(beyond, r)
			if _, share := r.weakest(); share >= 0.95 && step.Throughput() >= 0.9*step.Offered() {
				served, beyond = step.Offered(), nil
			}
		}
	}
	if peak == 0 {
		return "No step had any goodput."
	}
	if beyond == nil {
		return fmt.Sprintf("No limit found: the service kept up with %.0f requests/s.", served)
	}
	first, last := beyond[0].Steady(), beyond[len(beyond)-1].Steady()
	text := fmt.Sprintf("The knee is between %.0f/s and %.0f/s offered. ", served, first.Offered())
	if name, share := beyond[len(beyond)-1].weakest(); share < 0.8*last.Requests.Sum().SuccessRatio() {
		text += fmt.Sprintf("Beyond it %q is starved: %s of it succeeds at the highest load. ", name, Percent(share))
	}
	left, shape := last.Throughput()/peak, "A plateau"
	switch {
	case len(beyond) == 1 && left == 1:
		return text + "Only the last step is beyond the knee: add a higher rate to see the shape."
	case left > 0.95 && last.Throughput() > 1.15*first.Throughput():
		return text + fmt.Sprintf("Goodput still rises, to %.0f/s at %.0f/s offered, but not all requests are served.", last.Throughput(), last.Offered())
	case left < 0.5:
		shape = "A cliff"
	case left < 0.8:
		shape = "A slope"
	}
	return text + fmt.Sprintf("%s: goodput peaks at %.0f/s, and %.0f%% of that is left at %.0f/s offered.", shape, peak, 100*left, last.Offered())
}
