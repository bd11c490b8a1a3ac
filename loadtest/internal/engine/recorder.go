package engine

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/headgate-go/headgate/priority"
)

const (
	// A run has fallen behind when more than lateShare of its requests started
	// more than lateAfter after they were due.
	lateAfter = 50 * time.Millisecond
	lateShare = 0.01

	maxErrors      = 20
	maxErrorLength = 200
)

// recorder builds a Result. A bucket keeps its full histograms only while it is
// open: until its span is over and its last request has ended.
type recorder struct {
	plan  *Plan
	start time.Time

	mu       sync.Mutex
	timeline []Bucket      // the sealed buckets
	open     []*openBucket // the buckets that follow them
	horizon  time.Duration // no request still to begin is due before this
	lag      sampler
	late     int64
	unsent   Tally
	byName   map[string]Tally
	latency  map[string]*sampler
	errors   map[string]int64
}

type openBucket struct {
	Bucket
	pending                       int
	successes, refusals, failures sampler
}

func newRecorder(plan *Plan) *recorder {
	r := &recorder{plan: plan, unsent: make(Tally), byName: make(map[string]Tally), latency: make(map[string]*sampler), errors: make(map[string]int64)}
	for _, request := range plan.Requests {
		r.byName[request.Name], r.latency[request.Name] = make(Tally), new(sampler)
	}
	r.start = time.Now()
	return r
}

func (r *recorder) bucketLocked(at time.Duration) *openBucket {
	i := int(at/BucketWidth) - len(r.timeline)
	for len(r.open) <= i {
		r.open = append(r.open, new(openBucket))
	}
	return r.open[i]
}

// begin notes a request that is due at the given time, and no earlier than the
// one before it. One call of end is owed.
func (r *recorder) begin(due time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.horizon = due
	r.bucketLocked(due).pending++
}

// beginNow is begin for a closed loop, where a request is due when it starts.
func (r *recorder) beginNow() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.horizon = time.Since(r.start)
	r.bucketLocked(r.horizon).pending++
	return r.horizon
}

func (r *recorder) end(c *call, outcome Outcome) {
	request := &r.plan.Requests[c.request]
	level := priority.Levels()[request.Priority.Index()]

	r.mu.Lock()
	defer r.mu.Unlock()
	// Read under the lock, so that the bucket of this instant is still open.
	now := time.Since(r.start)
	b := r.bucketLocked(c.due)
	b.pending--
	b.Requests.at(level)[outcome]++
	if c.due >= r.plan.Warmup {
		if r.byName[request.Name][outcome]++; outcome.Kind() == OK {
			r.latency[request.Name].add(now - c.due)
		}
	}
	r.lag.add(c.lag)
	if c.lag > lateAfter {
		r.late++
	}
	for _, attempt := range c.attempts {
		b.Attempts.at(level)[attempt.outcome]++
		if attempt.err != nil {
			r.countErrorLocked(attempt.err)
		}
	}
	b.Retries += int64(max(0, len(c.attempts)-1))

	switch outcome.Kind() {
	case OK:
		b.successes.add(now - c.due)
		r.bucketLocked(now).Answered++
		if len(c.attempts) == 1 {
			b.FirstTry++
		}
	case Refused:
		b.refusals.add(now - c.due)
	case Declined, Unexpected, Failed, TimedOut:
		b.failures.add(now - c.due)
	case Unsent:
		r.unsent[outcome]++
	}
}

func (r *recorder) countErrorLocked(err error) {
	text := err.Error()
	text = strings.ToValidUTF8(text[:min(len(text), maxErrorLength)], "")
	if _, seen := r.errors[text]; !seen && len(r.errors) >= maxErrors {
		text = "other errors"
	}
	r.errors[text]++
}

// seal closes the finished buckets among the first limit. Only one goroutine at
// a time may call it.
func (r *recorder) seal(limit int, final bool) {
	for {
		r.mu.Lock()
		index := len(r.timeline)
		end := time.Duration(index+1) * BucketWidth
		b := r.bucketLocked(end - BucketWidth)
		if index >= limit || b.pending > 0 || !final && end > r.horizon {
			r.mu.Unlock()
			return
		}
		b.SuccessLatency, b.RefusalLatency, b.FailureLatency = b.successes.histogram(), b.refusals.histogram(), b.failures.histogram()
		r.timeline = append(r.timeline, b.Bucket)
		r.open[0], r.open = nil, r.open[1:]
		r.mu.Unlock()
		if r.plan.OnBucket != nil {
			r.plan.OnBucket(index, b.Bucket)
		}
	}
}

// result is called when every request has ended.
func (r *recorder) result(duration time.Duration, d *dialer) *Result {
	r.seal(bucketsIn(duration), true)
	result := &Result{
		Start:         r.start,
		Duration:      duration,
		Workers:       r.plan.Workers,
		Addresses:     d.addresses,
		Unanswered:    d.unanswered,
		Lag:           r.lag.histogram(),
		ByName:        r.byName,
		LatencyByName: make(map[string]Histogram),
		Errors:        r.errors,
		Timeline:      r.timeline[:bucketsIn(duration)],
	}
	for name, s := range r.latency {
		result.LatencyByName[name] = s.histogram()
	}
	problem := func(remedy, cause string) { result.Invalid = append(result.Invalid, Problem{cause, remedy}) }
	if ratio(r.late, result.Lag.Count()) > lateShare || r.unsent[unsentLate] > 0 {
		problem("lower the rate, or give the generator a CPU that nothing else uses",
			fmt.Sprintf("the generator fell behind its schedule: %d of %d requests were more than %v late, the worst by %v",
				r.late, result.Lag.Count(), lateAfter, result.Lag.Percentile(100).Round(time.Millisecond)))
	}
	if n := r.unsent[unsentWorkers]; n > 0 {
		problem("raise the maximum of workers, or lower the rate or the timeout",
			fmt.Sprintf("the generator did not send %d requests, because all %d workers were busy", n, r.plan.MaxWorkers))
	}
	if n := r.unsent[unsentEncoding]; n > 0 {
		problem("see the errors, and correct the generated values", fmt.Sprintf("%d requests could not be encoded", n))
	}
	if n := d.short.descriptors.Load(); n > 0 {
		problem("raise the limit on open files (ulimit -n), or lower the rate, the timeout or the number of pods",
			fmt.Sprintf("the generator ran out of file descriptors %d times", n))
	}
	if n := d.short.ports.Load(); n > 0 {
		problem("widen the range of local ports (net.ipv4.ip_local_port_range; on macOS net.inet.ip.portrange.first), use HTTP/2 or gRPC, or lower the rate or the timeout",
			fmt.Sprintf("the generator ran out of local ports %d times", n))
	}
	return result
}
