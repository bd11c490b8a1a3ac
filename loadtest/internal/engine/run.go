package engine

import (
	"context"
	"errors"
	"iter"
	"math"
	"math/rand/v2"
	"sort"
	"sync"
	"sync/atomic"
	"time"
)

// A request this late is counted and not sent, so that a run at an impossible
// rate still ends on time.
const dropAfter = time.Second

// ErrNoArrival is the error of a schedule in which no request is due.
var ErrNoArrival = errors.New("the rate is so low that no request would be sent: raise it, or run for longer")

// Run offers the plan's load and waits for the last request to end. Canceling ctx
// ends the run at once, with the result so far and no error. An error means that
// no load was sent.
func Run(ctx context.Context, plan Plan) (*Result, error) {
	plan, target, err := plan.resolve()
	if err != nil {
		return nil, err
	}
	sends := plan.Workers > 0
	for range arrivals(plan.Stages, plan.Even, rand.New(rand.NewPCG(plan.Seed, 0))) {
		sends = true
		break
	}
	if !sends {
		return nil, ErrNoArrival
	}
	p, err := connect(ctx, &plan, target)
	if err != nil {
		return nil, err
	}
	return record(ctx, p), nil
}

// Length returns how long the stages last together.
func (p *Plan) Length() (total time.Duration) {
	for _, s := range p.Stages {
		total += s.Duration
	}
	return total
}

func record(ctx context.Context, p *pods) *Result {
	defer p.close()
	defer context.AfterFunc(ctx, p.close)()
	// A loop returns the time up to which it offered requests, once they have ended.
	rec, duration, send := newRecorder(p.plan), p.plan.Length(), openLoop
	if p.plan.Workers > 0 {
		send = closedLoop
	}
	if p.plan.OnStart != nil {
		p.plan.OnStart(rec.start)
	}
	offered := make(chan time.Duration)
	go func() { offered <- send(ctx, p, rec, duration) }()
	ticker := time.NewTicker(BucketWidth / 2)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			rec.seal(int(duration/BucketWidth), false)
		case until := <-offered:
			result := rec.result(until, p.dialer)
			result.Interrupted = ctx.Err() != nil
			return result
		}
	}
}

// job is one arrival.
type job struct {
	sequence uint64
	request  int
	pod      int
	due      time.Duration
}

func openLoop(ctx context.Context, p *pods, rec *recorder, duration time.Duration) time.Duration {
	plan := p.plan
	random := rand.New(rand.NewPCG(plan.Seed, 0))
	requests := newMix(plan.Requests)

	// Workers are kept, because a fresh goroutine would have to grow its stack.
	var workers sync.WaitGroup
	var started int
	var busy atomic.Int64
	jobs := make(chan job)
	work := func(first job) {
		var c call
		for j, more := first, true; more; j, more = <-jobs {
			c.reset(j, time.Since(rec.start)-j.due)
			outcome := unsentLate
			if c.lag < dropAfter {
				outcome = p.perform(ctx, &c)
			}
			rec.end(&c, outcome)
			busy.Add(-1)
		}
	}
	defer workers.Wait()
	defer close(jobs)

	timer := time.NewTimer(0)
	defer timer.Stop()
	sleepUntil := func(at time.Duration) bool {
		if wait := at - time.Since(rec.start); wait > 0 {
			timer.Reset(wait)
			select {
			case <-timer.C:
			case <-ctx.Done():
			case <-plan.Stop:
			}
		}
		select {
		case <-plan.Stop:
			return false
		default:
			return ctx.Err() == nil
		}
	}

	for due := range arrivals(plan.Stages, plan.Even, random) {
		if !sleepUntil(due) {
			return min(time.Since(rec.start), due+1)
		}
		j := job{sequence: plan.Sequence.Add(1), request: requests.at(random.Float64()), pod: random.IntN(plan.Pods), due: due}
		rec.begin(due)
		switch lag := time.Since(rec.start) - due; {
		case lag >= dropAfter:
			rec.end(&call{job: j, lag: lag}, unsentLate)
		case busy.Load() >= int64(plan.MaxWorkers):
			rec.end(&call{job: j, lag: lag}, unsentWorkers)
		case busy.Add(1) > int64(started):
			started++
			workers.Go(func() { work(j) })
		default:
			jobs <- j
		}
	}
	sleepUntil(duration)
	return min(time.Since(rec.start), duration)
}

func closedLoop(ctx context.Context, p *pods, rec *recorder, duration time.Duration) time.Duration {
	p.end = rec.start.Add(duration)
	requests := newMix(p.plan.Requests)
	var group sync.WaitGroup
	for w := range p.plan.Workers {
		group.Go(func() {
			var c call
			for ctx.Err() == nil && time.Now().Before(p.end) {
				// Multiples of the golden ratio spread evenly, so even a short run has
				// the exact mix. Random draws would make a capacity vary with its luck.
				sequence := p.plan.Sequence.Add(1)
				_, fraction := math.Modf(float64(sequence+p.plan.Seed%1e6) * math.Phi)
				c.reset(job{sequence: sequence, request: requests.at(fraction), pod: w % p.plan.Pods, due: rec.beginNow()}, 0)
				rec.end(&c, p.perform(ctx, &c))
			}
		})
	}
	group.Wait()
	return min(time.Since(rec.start), duration)
}

// arrivals yields the times at which requests are due. It steps through the
// expected number of arrivals, by one or by an exponential draw, and maps each
// step back to a time, so that ramps and changes of stage are exact.
func arrivals(stages []Stage, even bool, random *rand.Rand) iter.Seq[time.Duration] {
	step, first := random.ExpFloat64, 0.0
	if even {
		step = func() float64 { return 1 }
	} else {
		first = step()
	}
	return func(yield func(time.Duration) bool) {
		var begin time.Duration
		next, previous := first, 0.0
		for _, s := range stages {
			from := s.Rate
			if s.Ramp {
				from = previous
			}
			slope := (s.Rate - from) / s.Duration.Seconds()
			expected := (from + s.Rate) / 2 * s.Duration.Seconds()
			for ; next < expected-1e-6; next += step() {
				// The root of from·t + slope·t²/2 = next, in the form that
				// holds for a slope of zero too.
				var seconds float64
				if next > 0 {
					seconds = 2 * next / (from + math.Sqrt(max(0, from*from+2*slope*next)))
				}
				if !yield(begin + min(time.Duration(math.Round(seconds*1e9)), s.Duration-1)) {
					return
				}
			}
			next, previous, begin = next-expected, s.Rate, begin+s.Duration
		}
	}
}

// mix holds the running sums of the requests' weights.
type mix []float64

func newMix(requests []Request) mix {
	m := make(mix, len(requests))
	var sum float64
	for i, r := range requests {
		sum += r.Weight
		m[i] = sum
	}
	return m
}

// at returns the index of the request at a fraction of the total weight.
func (m mix) at(fraction float64) int { return sort.SearchFloat64s(m, fraction*m[len(m)-1]) }
