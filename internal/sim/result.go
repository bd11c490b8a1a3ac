package sim

import (
	"fmt"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/headgate-go/headgate/priority"
)

// Fate is how an attempt ended for its caller.
type Fate uint8

// The fates.
const (
	Served Fate = iota + 1
	Refused
	TimedOut
)

// Attempt is one try at one request.
type Attempt struct {
	Sent, Took time.Duration
	Work       time.Duration // on a worker, or else on a CPU
	Limit      int32         // when it was sent
	Flow       uint8
	Level      int8
	Retry      bool
	Fate       Fate
}

// Result holds the attempts of a run, or of a part of one, in the order sent.
type Result struct {
	From, To time.Duration
	Attempts []Attempt
	// Locks counts the calls to the engine in the whole run.
	Locks int
	Seed  uint64
}

// Between keeps the attempts sent in a span of time.
func (r Result) Between(from, to time.Duration) Result {
	first := func(at time.Duration) int {
		return sort.Search(len(r.Attempts), func(i int) bool { return r.Attempts[i].Sent >= at })
	}
	return Result{From: from, To: to, Attempts: r.Attempts[first(from):first(to)]}
}

// Since keeps the attempts sent from a time on.
func (r Result) Since(from time.Duration) Result { return r.Between(from, r.To) }

// Level keeps the attempts of the given priority and above.
func (r Result) Level(level priority.Level) Result {
	return r.where(func(a Attempt) bool { return priority.Level(a.Level) >= level })
}

// Flow keeps the attempts of one flow.
func (r Result) Flow(index int) Result {
	return r.where(func(a Attempt) bool { return int(a.Flow) == index })
}

func (r Result) where(keep func(Attempt) bool) Result {
	kept := Result{From: r.From, To: r.To, Attempts: make([]Attempt, 0, len(r.Attempts))}
	for _, a := range r.Attempts {
		if keep(a) {
			kept.Attempts = append(kept.Attempts, a)
		}
	}
	return kept
}

// Count returns how many attempts met a fate.
func (r Result) Count(fate Fate) (n int) {
	for _, a := range r.Attempts {
		if a.Fate == fate {
			n++
		}
	}
	return n
}

// Success returns the share of the attempts that were served in time, or 1 of none.
func (r Result) Success() float64 {
	return 1 - float64(len(r.Attempts)-r.Count(Served))/float64(max(len(r.Attempts), 1))
}

// Completed returns the share of the requests that were served in time at some attempt.
func (r Result) Completed() float64 {
	return float64(r.Count(Served)) / float64(len(r.where(func(a Attempt) bool { return !a.Retry }).Attempts))
}

// Goodput returns the attempts served in time, a second.
func (r Result) Goodput() float64 { return float64(r.Count(Served)) / (r.To - r.From).Seconds() }

// Useful returns the mean number of workers or CPUs whose work went to answers
// in time, over the answers given in a span of time.
func (r Result) Useful(from, to time.Duration) float64 {
	var work time.Duration
	for _, a := range r.Attempts {
		if end := a.Sent + a.Took; a.Fate == Served && end >= from && end < to {
			work += a.Work
		}
	}
	return work.Seconds() / (to - from).Seconds()
}

// Delay returns the mean time that the served attempts took beyond their work.
func (r Result) Delay() time.Duration {
	var sum time.Duration
	for _, a := range r.Attempts {
		if a.Fate == Served {
			sum += a.Took - a.Work
		}
	}
	return sum / time.Duration(max(r.Count(Served), 1))
}

// P99 returns the 99th percentile of the time that the served attempts took.
func (r Result) P99() time.Duration {
	var took []time.Duration
	for _, a := range r.Attempts {
		if a.Fate == Served {
			took = append(took, a.Took)
		}
	}
	if len(took) == 0 {
		return 0
	}
	slices.Sort(took)
	return took[len(took)*99/100]
}

// Recovery returns how long after a time it takes until 99% of each 100 ms of
// requests succeed at the first attempt, for two seconds running.
func (r Result) Recovery(after time.Duration) (took time.Duration, recovered bool) {
	const bucket, hold = 100 * time.Millisecond, 2 * time.Second
	first := r.where(func(a Attempt) bool { return !a.Retry })
	healthy := after
	for at := after; at+bucket <= r.To; at += bucket {
		if first.Between(at, at+bucket).Success() < 0.99 {
			healthy = at + bucket
		} else if at+bucket-healthy >= hold {
			return healthy - after, true
		}
	}
	return 0, false
}

// String is a timeline, for the message of a failed test.
func (r Result) String() string {
	const rows = 10
	var b strings.Builder
	step := (r.To - r.From) / rows
	for from := r.From; step > 0 && from+step <= r.To; from += step {
		if part := r.Between(from, from+step); len(part.Attempts) > 0 {
			fmt.Fprintf(&b, "\n%9v limit %5d served %7d refused %7d timed out %6d p99 %v", part.From.Round(time.Millisecond),
				part.Attempts[0].Limit, part.Count(Served), part.Count(Refused), part.Count(TimedOut), part.P99().Round(100*time.Microsecond))
		}
	}
	return b.String()
}
