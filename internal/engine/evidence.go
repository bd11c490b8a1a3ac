package engine

import (
	"math"
	"time"
)

// This file decides which routes the limit applies to.
//
// A queue behind the handler makes answers late and keeps them in order. Work
// that has merely become slower, or that hangs for some, lets newer requests
// overtake older ones. So a late answer that overtook few is a witness to a
// queue, and any other answer speaks against one.

// evidence is the case that requests queue behind the handler.
type evidence struct {
	score float64
	// needed and usual are means over the last witnesses: the concurrency that
	// each shows to be needed, and the same without its delay.
	witnesses     int
	needed, usual float64
}

// weigh changes the score. The case is closed when that reaches zero.
func (e *evidence) weigh(weight float64) {
	if e.score = min(e.score+weight, 2*enoughEvidence); e.score <= 0 {
		*e = evidence{}
	}
}

func (e *evidence) add(weight, needed, usual float64) {
	e.weigh(weight)
	e.witnesses = min(e.witnesses+1, enoughEvidence)
	e.needed += (needed - e.needed) / float64(e.witnesses)
	e.usual += (usual - e.usual) / float64(e.witnesses)
}

// crowding returns the concurrency that the route usually had when the request
// started, the one that it met, and by how many standard deviations that was more.
func (r *Request) crowding() (usual, met, excess float64) {
	usual, met = float64(r.rate)*r.route.baseline.mean.Seconds(), float64(r.peers)*float64(r.weight)
	return usual, met, (met - usual - 1) / math.Sqrt(usual+1)
}

func (r *Request) crowded() bool {
	usual, met, _ := r.crowding()
	return met > headroom*usual+chance*math.Sqrt(usual)+1
}

// hear takes an answer as evidence, and reports whether it was late.
func (g *Group) hear(now time.Time, r *Request, latency time.Duration) (late bool) {
	route, base := r.route, &r.route.baseline
	overtaken := max(int(int32(r.sequence-route.ends-1)), 0)
	elsewhere := latency < g.delayBeside(route)/inOrder
	latency -= g.cpuDelay
	switch late = base.late(latency); {
	case elsewhere && (!route.limited || !late): // too quick to have been in the other routes' queue
		g.refute(route, true)
	case late && overtaken*inOrder <= route.running():
		g.witness(now, r, latency)
	case !route.limited || (g.held == 0 && !g.flooded):
		g.refute(route, false)
	case !g.fills(r): // it cannot tell what letting the waiters in would do
	case latency+g.cpuDelay <= base.mean+timerNoise/2 || overtaken*inOrder > 2*route.running():
		g.refute(route, false)
	}
	return late
}

// witness takes a late answer as evidence. Either the work has become that much
// slower, and needs a larger crowd for its throughput, or the crowd was a queue.
func (g *Group) witness(now time.Time, r *Request, latency time.Duration) {
	route := r.route
	route.lastLate, route.lateLatency = now, latency
	// Late answers come only as fast as the bottleneck works, so each speaks for all
	// that have gathered while it waited. Chance explains a very late one even less.
	gathered := float64(route.running()+minLimit) / float64(r.peers+minLimit)
	weight := min(max(gathered, 1)*max(float64(latency)/float64(route.baseline.bound())-1, 1), enoughEvidence/2)
	if r.suspected {
		weight--
	}
	usual, met, excess := r.crowding()
	if route.limited && (r.crowded() || (excess > 1 && !r.underLimit)) {
		// Its crowd may explain its latency, so it says nothing new of the work.
		route.evidence.weigh(weight)
		if g.held > 0 && !r.Due.IsZero() && r.Due.Sub(now)+r.Waited < latency {
			g.lastLoss = now // the handler took over half of its caller's time, and the next may take all
		}
		return
	}
	slowdown := float64(latency) / float64(max(route.baseline.mean, 1))
	g.testify(now, route, weight, max(headroom*usual*slowdown, met*min(maxStep/slowdown, 1)), max(usual, met/slowdown))
	if needed, usual := g.needs(); route.limited && !g.limiter.tight && needed > float64(g.limiter.limit) {
		g.set(impose(needed, max(usual, g.limiter.usual), "the work has become slower"))
	}
}

// suspect takes a request as a witness before it ends, since a flood grows for
// as long as the answer takes. It must be late, must have met a crowd and must
// not have been overtaken, on a route that is still answering. When most routes
// are late, being late is enough.
func (g *Group) suspect(now time.Time, r *Request) {
	route, base := r.route, &r.route.baseline
	age := now.Sub(r.started) - g.cpuDelay
	if route.limited || r.suspected || !base.late(age) || int32(r.sequence-route.newestDone) <= 0 || age < g.delayBeside(route)/inOrder {
		return
	}
	if usual, met, _ := r.crowding(); g.pooled.score >= 2*enoughEvidence || (r.crowded() && !base.late(now.Sub(route.lastDone))) {
		r.suspected = true
		g.testify(now, route, 1, met, usual)
	}
}

// hearTimeout takes a request whose caller gave up while it ran as evidence.
// Timeouts beside quick answers are a shard that hangs, and no queue.
func (g *Group) hearTimeout(now time.Time, r *Request, age time.Duration) {
	route := r.route
	if route.lastDone.After(r.started) && route.recent < age/2 && (route.lastLate.Before(r.started) || route.lateLatency < age/2) {
		return
	}
	if r.epoch == g.epoch {
		route.delay += (age - route.baseline.mean - route.delay) / recentSamples
	}
	usual, _, _ := r.crowding()
	if g.testify(now, route, 1, maxStep*max(usual, 1), max(usual, 1)); route.limited {
		g.lastLoss = now
	}
}

// testify adds a witness to a route's case, and to the case of all the free
// routes together, for services whose routes are each too rare to make one in time.
func (g *Group) testify(now time.Time, r *route, weight, needed, usual float64) {
	r.evidence.add(weight, needed, usual)
	if r.limited || float64(r.running()) <= r.tolerated*float64(max(g.crowd, g.limiter.limit)) {
		return
	}
	// To share a limit with others costs a route more, so its crowd must have grown too.
	grown := g.limiter.state == Open || float64(r.running()) > maxStep*(usual+math.Sqrt(usual))
	if g.pooled.weigh(weight); (r.evidence.score >= enoughEvidence && grown) || g.pooled.score >= 2*enoughEvidence {
		g.limit(now, r, "requests to \""+r.name+"\" are late: the baseline is "+rounded(r.baseline.mean).String())
	}
}

// refute weighs an answer that met no queue, and frees a route whose case is
// closed. Under a tight limit no answer should meet one, so there it takes an
// answer from elsewhere: one that the other routes' queue would have held up.
func (g *Group) refute(r *route, elsewhere bool) {
	weight := -againstQueue
	switch {
	case !r.limited:
		g.pooled.weigh(weight)
	case elsewhere:
	case g.limiter.tight:
		return
	case g.held > 0: // a mistake would let them all in
		weight /= 3
	}
	before := r.evidence
	switch r.evidence.weigh(weight); {
	case !r.limited || r.evidence.score > 0 || r == g.routes[consumerRoute]:
	case r.waiting > g.limiter.limit && !elsewhere:
		r.evidence = before
		r.evidence.score = enoughEvidence
		g.set(g.limiter.settle(float64(g.limiter.limit)*maxStep, "answers show no queue"))
	default:
		g.free(r)
	}
}

// delayBeside returns the longest wait behind the handler that is sure on any
// other limited route.
func (g *Group) delayBeside(r *route) time.Duration {
	if r == g.slowest {
		return g.delays[1]
	}
	return g.delays[0]
}

// survey sums up the limited routes, for the answers until the next tick.
func (g *Group) survey() {
	g.slowest, g.delays, g.dearest = nil, [2]time.Duration{}, 0
	for _, r := range g.routes {
		if !r.limited {
			continue
		}
		deviation := r.baseline.deviation()
		g.dearest = max(g.dearest, r.baseline.mean+deviation)
		if r.running() == 0 {
			continue
		}
		if delay := r.delay - deviation; delay > g.delays[0] {
			g.slowest, g.delays = r, [2]time.Duration{delay, g.delays[0]}
		} else {
			g.delays[1] = max(g.delays[1], delay)
		}
	}
}

// restrain limits consumers as soon as they form a crowd. They take work as fast
// as they are let, long before any of it could be seen to be late.
func (g *Group) restrain(now time.Time, r *route) {
	if !r.limited && r.running() >= minWindow {
		r.evidence = evidence{score: 1, witnesses: 1, needed: minWindow, usual: 1}
		g.limit(now, r, "queue consumers take work as fast as they are let")
	}
}

// brace limits the busy routes after a pause, before its flood can enter a pool.
// Those that have room are freed by their first answers.
func (g *Group) brace(now time.Time, pause time.Duration) {
	for _, r := range g.routes {
		if usual := r.rate() * r.baseline.mean.Seconds(); !r.limited && r.baseline.known() && now.Sub(r.lastDone) < pause+calm {
			r.evidence = evidence{score: enoughEvidence, witnesses: 1, needed: maxStep * max(usual, 1), usual: usual}
			g.limit(now, r, "the process was paused for "+rounded(pause).String())
		}
	}
}

// limit brings a route under the limit, and imposes one if there is none.
func (g *Group) limit(now time.Time, r *route, why string) {
	r.limited = true
	g.gather(r.running())
	if g.limiter.state == Open {
		g.lastAnswer, g.lastWait, g.stalls = now, now, 0
	}
	if needed, usual := g.needs(); !g.limiter.tight {
		g.set(impose(needed, usual, why))
	} else if g.limiter.failing {
		g.limiter.usual = max(g.limiter.usual, usual)
	}
}

// needs sums up what the witnesses of the limited routes have shown.
func (g *Group) needs() (needed, usual float64) {
	for _, r := range g.routes {
		if r.limited {
			needed, usual = needed+r.evidence.needed, usual+r.evidence.usual
		}
	}
	return needed, usual
}

// free lets a route go, and lifts the limit if it was the last. While others stay
// limited, it takes a larger crowd to bring it back: a route that they call is
// late whenever they are.
func (g *Group) free(r *route) {
	r.limited, r.evidence, r.delay, g.freed = false, evidence{}, 0, true
	r.tolerated = max(2*r.tolerated, headroom)
	g.gather(-r.running())
	g.window, g.epoch = window{}, g.epoch+1
	for _, r := range g.routes {
		if r.limited {
			return
		}
	}
	for _, r := range g.routes {
		r.tolerated = 0
	}
	g.pooled, g.delays = evidence{}, [2]time.Duration{}
	g.set(limiter{why: "no route shows a queue"})
}
