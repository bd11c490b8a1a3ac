package engine

import (
	"time"

	"github.com/headgate-go/headgate/priority"
)

// BucketWidth is the span of one [Bucket].
const BucketWidth = 100 * time.Millisecond

// Result is what a run measured. It is plain data that survives JSON.
type Result struct {
	Start time.Time `json:"start"`
	// Duration is for how long requests were offered.
	Duration time.Duration `json:"duration_ns"`
	// Workers is the size of a closed loop, and 0 for an open one.
	Workers int `json:"workers,omitempty"`
	// Addresses shared the load. Unanswered are the target's other addresses.
	Addresses  []string `json:"-"`
	Unanswered []string `json:"-"`
	// Interrupted is set if the run was canceled before its end.
	Interrupted bool `json:"interrupted,omitempty"`
	// Invalid lists the generator's own failures. If there are any, the figures
	// say nothing about the server.
	Invalid []Problem `json:"invalid,omitempty"`
	// Lag is how long after they were due the requests started.
	Lag Histogram `json:"lag_us,omitempty"`
	// ByName counts the requests after [Plan.Warmup] by [Request.Name], and
	// LatencyByName times their successes. Older results files lack the latter.
	ByName        map[string]Tally     `json:"by_name"`
	LatencyByName map[string]Histogram `json:"success_us_by_name,omitempty"`
	// Errors counts the first few distinct texts of the attempts' errors. A server
	// may have written them, and they may repeat a secret that it was sent.
	Errors map[string]int64 `json:"errors,omitempty"`
	// Timeline has one bucket for each BucketWidth of Duration.
	Timeline []Bucket `json:"timeline"`
}

// RenameKeys passes the request names and the error texts through rename, and adds
// up those that become the same.
func (r *Result) RenameKeys(rename func(string) string) {
	texts, tallies, latencies := make(map[string]int64), make(map[string]Tally), make(map[string]Histogram)
	for text, n := range r.Errors {
		texts[rename(text)] += n
	}
	for old, tally := range r.ByName {
		name, s := rename(old), new(sampler)
		s.merge(latencies[name])
		s.merge(r.LatencyByName[old])
		tallies[name], latencies[name] = tally.plus(tallies[name]), s.histogram()
	}
	r.Errors, r.ByName, r.LatencyByName = texts, tallies, latencies
}

// Problem is a failure of the generator.
type Problem struct {
	Cause  string `json:"cause"`
	Remedy string `json:"remedy"`
}

func (p Problem) String() string { return p.Cause + "; " + p.Remedy }

// Bucket describes the requests that were due in one span of time, whenever
// they ended.
type Bucket struct {
	// Requests counts how the requests ended, after any retries.
	Requests Table `json:"requests,omitempty"`
	// Attempts counts how each of their attempts ended.
	Attempts Table `json:"attempts,omitempty"`
	// FirstTry counts the requests that succeeded at the first attempt.
	FirstTry int64 `json:"first_try,omitempty"`
	// Retries counts the attempts that were not a request's first.
	Retries int64 `json:"retries,omitempty"`
	// Answered counts the successes that arrived in the span, whenever they
	// were due.
	Answered int64 `json:"answered,omitempty"`
	// Latencies run from when a request was due to its end. Failures are all the
	// requests that were sent and neither succeeded nor were refused.
	SuccessLatency Histogram `json:"success_us,omitempty"`
	RefusalLatency Histogram `json:"refusal_us,omitempty"`
	FailureLatency Histogram `json:"failure_us,omitempty"`
}

// Summary is the sum of the buckets in a window.
type Summary struct {
	Bucket
	Duration time.Duration `json:"duration_ns"`
}

// Total sums the whole run.
func (r *Result) Total() Summary { return r.Window(0, r.Duration) }

// Window sums the buckets that start at or after from and before to.
func (r *Result) Window(from, to time.Duration) Summary {
	last := min(bucketsIn(to), len(r.Timeline))
	first := min(bucketsIn(from), last)
	s := Summary{Duration: max(0, min(time.Duration(last)*BucketWidth, r.Duration)-time.Duration(first)*BucketWidth)}
	var successes, refusals, failures sampler
	for _, b := range r.Timeline[first:last] {
		s.Requests.merge(b.Requests)
		s.Attempts.merge(b.Attempts)
		s.FirstTry += b.FirstTry
		s.Retries += b.Retries
		s.Answered += b.Answered
		successes.merge(b.SuccessLatency)
		refusals.merge(b.RefusalLatency)
		failures.merge(b.FailureLatency)
	}
	s.SuccessLatency, s.RefusalLatency, s.FailureLatency = successes.histogram(), refusals.histogram(), failures.histogram()
	return s
}

// bucketsIn returns how many buckets start before d.
func bucketsIn(d time.Duration) int {
	return int((min(max(d, 0), MaxDuration) + BucketWidth - 1) / BucketWidth)
}

// Offered returns the requests due in each second.
func (s Summary) Offered() float64 { return s.perSecond(s.Requests.Sum().Total()) }

// Goodput returns the successes for each second, among the requests that were
// due in the window.
func (s Summary) Goodput() float64 { return s.perSecond(s.Requests.Sum().Count(OK)) }

// Throughput returns the successes that arrived in each second of the window.
// Unlike Goodput it cannot be raised by a queue that drains afterwards.
func (s Summary) Throughput() float64 { return s.perSecond(s.Answered) }

func (s Summary) perSecond(n int64) float64 { return ratio(n*1000, s.Duration.Milliseconds()) }

// AttemptsPerRequest returns the amplification by retries.
func (b Bucket) AttemptsPerRequest() float64 {
	return ratio(b.Attempts.Sum().Total(), b.Requests.Sum().Total())
}

// RetryShare returns the share of all attempts that were retries.
func (b Bucket) RetryShare() float64 { return ratio(b.Retries, b.Attempts.Sum().Total()) }

// Healthy reports whether 99% of the requests succeeded at the first attempt.
func (b Bucket) Healthy() bool { return b.FirstTry*100 >= b.Requests.Sum().Total()*99 }

// RecoveryHold is for how long a server must stay healthy to have recovered.
const RecoveryHold = 2 * time.Second

// Recovery returns how long after the end of a fault the server recovered: the
// start of the first [RecoveryHold] in which every bucket was healthy, and not
// all were empty. It returns false if the run holds no such period.
func (r *Result) Recovery(faultEnd time.Duration) (time.Duration, bool) {
	first := int(max(faultEnd, 0) / BucketWidth)
	var served int64
	for i := first; i < len(r.Timeline); i++ {
		if !r.Timeline[i].Healthy() {
			first, served = i+1, 0
			continue
		}
		served += r.Timeline[i].FirstTry
		if served > 0 && time.Duration(i+1-first)*BucketWidth >= RecoveryHold {
			return max(0, time.Duration(first)*BucketWidth-faultEnd), true
		}
	}
	return 0, false
}

// Tally counts requests or attempts by outcome.
type Tally map[Outcome]int64

// Total returns the count of all outcomes.
func (t Tally) Total() (n int64) {
	for _, count := range t {
		n += count
	}
	return n
}

// plus adds other to t, and returns t.
func (t Tally) plus(other Tally) Tally {
	for outcome, count := range other {
		t[outcome] += count
	}
	return t
}

// Count returns the count of the outcomes of one kind.
func (t Tally) Count(kind Kind) (n int64) {
	for outcome, count := range t {
		if outcome.Kind() == kind {
			n += count
		}
	}
	return n
}

// SuccessRatio returns the share that succeeded, leaving out what an interrupt
// cut short. It is 0 for an empty tally.
func (t Tally) SuccessRatio() float64 { return ratio(t.Count(OK), t.Total()-t.Count(Interrupted)) }

func ratio(part, whole int64) float64 {
	if whole == 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// Table holds a tally for each priority.
type Table map[priority.Level]Tally

// Sum adds up the given levels, or all of them if none is given.
func (t Table) Sum(levels ...priority.Level) Tally {
	if len(levels) == 0 {
		all := priority.Levels()
		levels = all[:]
	}
	sum := make(Tally)
	for _, level := range levels {
		sum.plus(t[level])
	}
	return sum
}

// at returns the tally of a level, to be added to.
func (t *Table) at(level priority.Level) Tally {
	if *t == nil {
		*t = make(Table)
	}
	if (*t)[level] == nil {
		(*t)[level] = make(Tally)
	}
	return (*t)[level]
}

func (t *Table) merge(other Table) {
	for level, tally := range other {
		t.at(level).plus(tally)
	}
}
