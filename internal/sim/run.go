package sim

import (
	"math/rand/v2"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
)

// roundTrip is how long a caller takes to follow one attempt with the next.
const roundTrip = 200 * time.Microsecond

// run is the callers of a scenario.
type run struct {
	Scenario
	clock
	server   *process
	attempts []Attempt
}

// order is a request as its caller made it. Every guard gets the same ones.
type order struct {
	flow  *Flow
	index int // of the flow
	class engine.Class
	work  time.Duration
	luck  float64 // it hangs while that is below the share that does
}

// Run plays a scenario.
func Run(s Scenario) Result {
	r := &run{Scenario: s}
	r.server = newProcess(&r.Scenario, &r.clock)
	var longest time.Duration
	for i := range s.Flows {
		flow, random := &s.Flows[i], rand.New(rand.NewPCG(s.Seed, uint64(i)))
		longest = max(longest, flow.Timeout)
		if flow.Job.Workers > 0 {
			r.at(flow.Job.Start, func() { r.startJob(i, random) })
		} else {
			r.scheduleArrival(i, random)
		}
	}
	r.runUntil(s.Duration + longest + s.PauseFor)
	return Result{To: s.Duration, Attempts: r.attempts, Locks: r.server.locks, Seed: s.Seed}
}

func (r *run) scheduleArrival(index int, random *rand.Rand) {
	// Long gaps are drawn in pieces, so that a change of rate is not overslept.
	flow, piece := &r.Flows[index], r.Duration/2000
	for at := r.now; at < r.Duration; at += piece {
		clump := 1
		if at >= flow.ClumpAt {
			clump = max(flow.Clump, 1)
		}
		if gap := random.ExpFloat64() * float64(clump) / flow.Rate(at); gap < piece.Seconds() {
			r.at(at+scale(time.Second, gap), func() {
				for range clump {
					r.send(r.newOrder(index, random), flow.Retries, func() {})
				}
				r.scheduleArrival(index, random)
			})
			return
		}
	}
}

func (r *run) startJob(index int, random *rand.Rand) {
	flow := &r.Flows[index]
	left := flow.Job.Calls
	var next func()
	next = func() {
		if left--; left >= 0 && r.now < r.Duration {
			r.send(r.newOrder(index, random), flow.Retries, next)
		}
	}
	for range flow.Job.Workers {
		next()
	}
}

func (r *run) newOrder(index int, random *rand.Rand) order {
	flow := &r.Flows[index]
	o := order{flow: flow, index: index, class: engine.Class{Level: Mix(random), Route: flow.Route}}
	if flow.Level != nil {
		o.class.Level = flow.Level(random)
	}
	if flow.Tenant != nil {
		o.class.Tenant = flow.Tenant(random)
	}
	if flow.Stream {
		o.class.Kind = engine.Stream
	}
	if flow.Service != nil {
		o.work = flow.Service(r.now, random)
	}
	if flow.Hanging != nil {
		o.luck = random.Float64()
	}
	return o
}

// send makes one attempt, and further ones if it fails. Then it calls next.
func (r *run) send(o order, retries int, next func()) {
	attempt := len(r.attempts)
	record := Attempt{
		Sent: r.now, Work: o.work, Limit: int32(r.server.group.Status().Limit),
		Flow: uint8(o.index), Level: int8(o.class.Level), Retry: o.class.Kind == engine.Retry,
	}
	if o.flow.Service == nil {
		record.Work = o.flow.Compute
	}
	r.attempts = append(r.attempts, record)
	settle := func(fate Fate) {
		a := &r.attempts[attempt]
		if a.Fate != 0 {
			return
		}
		if a.Fate, a.Took = fate, r.now-a.Sent; fate == Served || retries == 0 || r.now >= r.Duration {
			r.after(roundTrip, next)
			return
		}
		o.class.Kind = engine.Retry
		r.after(roundTrip, func() { r.send(o, retries-1, next) })
	}
	c := r.server.accept(o, settle)
	r.after(o.flow.Timeout, func() {
		if r.attempts[attempt].Fate == 0 {
			settle(TimedOut)
			c.hangUp()
		}
	})
}
