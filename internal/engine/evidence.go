package engine

import (
	"math"
	"time"
)

// This file finds out which routes meet a queue behind the handler.
//
// A queue makes most answers late, in whatever order it is served. So a late
// answer is a witness to one, and any other speaks against it. Requests that hang
// are no queue either: they grow old while newer ones are answered promptly.

// evidence is the case that a route's requests queue behind the handler.
type evidence struct {
	score float64
	// alone is the mean latency, in seconds, of the samples that met no more than the usual crowd.
	samples int
	alone   float64
	// alike counts the last late answers that were just as slow, whatever crowd they met.
	alike      int
	alikeSince time.Time
	// The route has done so much work in so many seconds of the witnesses' lives.
	done, seconds float64
}

// weigh changes the score. The case is closed when that reaches zero. A large
// crowd can build a large score, since its answers may come in streaks.
func (e *evidence) weigh(weight float64, crowd int) {
	if e.score = min(e.score+weight, 2*enoughEvidence+float64(crowd)); e.score <= 0 {
		*e = evidence{}
	}
}

// presentWork returns the seconds that the route's work now takes at least and at
// most, going by the samples that met no crowd.
func (r *route) presentWork() (least, most float64) {
	e, work := &r.evidence, r.baseline.work()
	spread := chance * r.baseline.deviation.Seconds() / work
	return max(e.alone/(1+spread/math.Sqrt(float64(max(e.samples, 1)))), work), max(e.alone, work) * (1 + spread)
}

// exceeds reports whether a crowd is larger than chance makes the usual one.
func exceeds(crowd int32, usual float64) bool {
	return float64(crowd) > headroom*usual+chance*math.Sqrt(usual)+1
}

// crowded reports whether the request met more of its route's than their rate explains.
func (r *Request) crowded() bool { return exceeds(r.peers, float64(r.rate)*r.route.baseline.work()) }

// hear takes an answer as evidence, and reports whether it was late.
func (g *Group) hear(now time.Time, r *Request, latency time.Duration) (late bool) {
	route, base := r.route, &r.route.baseline
	apart, heldUp, prompt := g.apart(route, latency), r.HeldUp > latency, base.prompt(latency)
	latency -= g.cpuDelay
	if late = base.late(latency); late {
		route.lateRun++
	} else {
		route.lateRun = 0
	}
	g.sampleWork(r, latency)
	inOrder := int(int32(r.sequence-route.ends-1))*few <= route.running() // it overtook few
	switch {
	case late && !g.limiter.tight && route.slowerWork(now, latency) && route.waiting == 0 && now.Sub(route.lastLost) > latency:
		g.rebase(route)
		return false
	case apart && (!route.limited || !late), heldUp && !late:
		g.refute(route, true)
	case late && (inOrder || now.After(route.hangsUntil)):
		g.witness(now, r, latency, inOrder)
	case !route.limited, !g.restricts() && !g.flooded, prompt && g.fills(r):
		g.refute(route, false)
	}
	return late
}

// slowerWork takes a late answer, and reports whether for over a latency all have been
// as slow as those that met no crowd. Behind a queue they would have grown slower still,
// and after a stall quicker.
func (r *route) slowerWork(now time.Time, latency time.Duration) bool {
	e := &r.evidence
	least, _ := r.presentWork()
	if e.alike++; least < probe*r.baseline.work() || math.Abs(math.Log(e.alone/latency.Seconds())) > math.Log(headroom) {
		e.alike = 0
	}
	if e.alike <= 1 {
		e.alikeSince = now
	}
	return e.alike >= minWindow && now.Sub(e.alikeSince) > latency
}

// witness takes a late answer as evidence.
func (g *Group) witness(now time.Time, r *Request, latency time.Duration, inOrder bool) {
	route, base := r.route, &r.route.baseline
	// Chance explains a very late answer even less.
	weight := max(float64(latency)/float64(base.bound)-1, 1)
	switch {
	case !inOrder:
		weight = min(weight, float64(latency)/float64(base.threshold)-1)
	case 2*int(int32(route.newestDone-r.sequence)) <= route.running():
		// Few newer ones have passed it, so it speaks for all that gathered while it waited.
		weight *= max(float64(route.atWork+minLimit)/float64(r.peers+minLimit), 1)
	}
	if weight = min(weight, enoughEvidence/2); r.suspected {
		weight = max(weight-1, 0)
	}
	if inOrder && (latency > route.lateLatency/2 || now.Sub(route.lastLate) > route.lateLatency) {
		route.lastLate, route.lateLatency = now, latency
	}
	if !r.underLimit {
		route.evidence.done += route.done - r.done.useful
		route.evidence.seconds += latency.Seconds()
	}
	if route.limited && g.held > 0 && !r.Due.IsZero() && r.Due.Sub(now)+r.Waited < latency && r.crowded() {
		g.lastLoss = now // the handler took over half of its caller's time, and the next may take all
	}
	g.testify(now, route, weight)
}

// sampleWork learns how slow the work has become, from an answer that met no more
// than the usual crowd.
func (g *Group) sampleWork(r *Request, latency time.Duration) {
	route, base, e := r.route, &r.route.baseline, &r.route.evidence
	usual := min(base.peers, base.usual()+1)
	alone := float64(r.peers) <= usual+math.Sqrt(usual) || e.samples == 0 && !exceeds(r.peers, usual) // a rough sample beats none
	if (e.score == 0 && route.lateRun == 0) || !alone || exceeds(r.groupPeers, base.groupPeers) {
		return
	}
	// In a pool that is not served in order, a request can be unlucky with those that came after it.
	if route.rate() > base.rate*(1+tolerance) {
		return
	}
	if int32(route.newestDone-r.sequence) > r.peers {
		latency = min(latency, maxStep*route.recent)
	}
	e.samples = min(e.samples+1, latencySamples)
	e.alone += (latency.Seconds() - e.alone) / float64(e.samples)
	if route.limited && route.lateRun > 0 && g.limiter.untried() {
		if next := g.firstLimit("the work has become slower"); next.limit > g.limiter.limit {
			g.set(next)
		}
	}
}

// suspect looks at a request that has not ended, since a flood grows for as long as
// the answer takes. To be a witness it must be late, must have met a crowd and must
// not have been overtaken, on a route that is still answering. When most routes are
// late, being late is enough.
func (g *Group) suspect(now time.Time, r *Request) {
	route, base := r.route, &r.route.baseline
	age := now.Sub(r.started) - g.cpuDelay
	if r.learnt || !base.late(age) || g.load.heldUp.mostly() {
		return
	}
	if age > hangLatencies*max(route.recent, base.mean) && r.passedOver(now, age) {
		route.hang(now.Add(max(base.bound, moment)))
		if route.limited && !r.hung { // it must not keep a slot from those that are answered
			r.hung = true
			g.leave(r)
		}
	}
	if route.limited || r.suspected || now.Before(route.hangsUntil) || int32(r.sequence-route.newestDone) <= 0 || g.apart(route, age) {
		return
	}
	if g.pooled.score >= 2*enoughEvidence || (r.crowded() && !base.late(now.Sub(route.lastDone))) {
		r.suspected = true
		g.testify(now, route, 1)
	}
}

// hearTimeout takes a request whose caller gave up while it ran as evidence.
func (g *Group) hearTimeout(now time.Time, r *Request, age time.Duration) {
	route := r.route
	if r.passedOver(now, age) && !route.baseline.late(route.recent/maxStep) {
		route.hang(now.Add(age))
		return
	}
	route.lateRun++
	g.noteDelay(r, age)
	if g.testify(now, route, 1); route.limited {
		g.lastLoss = now
	}
}

// passedOver reports whether the route goes on answering, and none of its answers
// has taken half as long as the request has.
func (r *Request) passedOver(now time.Time, age time.Duration) bool {
	route := r.route
	return now.Sub(route.lastDone) < age/2 && route.recent < age/2 && (route.lastLate.Before(r.started) || route.lateLatency < age/2)
}

// hang takes note that some of the route's requests hang. They are part of its usual crowd.
func (r *route) hang(until time.Time) {
	if r.hangsUntil = until; !r.limited {
		r.baseline.peers = max(r.baseline.peers, float64(r.atWork))
	}
}

// testify adds a witness to a route's case, and to the case of all the free
// routes together, for services whose routes are each too rare to make one in time.
func (g *Group) testify(now time.Time, r *route, weight float64) {
	r.evidence.weigh(weight, r.running())
	if r.limited || float64(r.running()) <= r.tolerated*float64(max(g.crowd, g.limiter.limit)) {
		return
	}
	g.pooled.weigh(weight, int(r.baseline.groupPeers))
	// Requests that are at work together are late together, so a busy route needs more witnesses.
	usual := r.baseline.usual()
	enough := enoughEvidence + usual/few
	own := r.evidence.score
	if g.limiter.tight && !g.limiter.failing { // it would be hard to free again, and may merely be slower
		least, _ := r.presentWork()
		own, usual = own/2, r.baseline.rate*least
	}
	// To share a limit with others costs a route more, so its crowd must have grown too.
	grown := g.limiter.state == Open || float64(r.atWork) > maxStep*(usual+math.Sqrt(usual))
	if grown && (own >= enough || g.pooled.score >= enough+enoughEvidence) {
		g.limit(now, "requests to \""+r.name+"\" are late: the baseline is "+rounded(r.baseline.mean).String(), r)
	}
}

// refute weighs an answer that met no queue, and frees a route whose case is closed.
// Elsewhere says that the other routes' queue would have held it up, or that it waited
// in a dependency's. Merely to be in time counts for nothing under a tight limit.
func (g *Group) refute(r *route, elsewhere bool) {
	weight := -againstQueue
	switch {
	case !r.limited:
		g.pooled.weigh(weight, int(r.baseline.groupPeers))
	case elsewhere:
	case g.limiter.tight:
		return
	case g.restricts(): // a mistake would let them all in
		weight /= 3
	}
	before := r.evidence
	switch r.evidence.weigh(weight, r.running()); {
	case !r.limited || r.evidence.score > 0 || r == g.routes[consumerRoute]:
	case (r.waiting > g.limiter.limit || g.losing) && !elsewhere:
		r.evidence = before
		r.evidence.score = enoughEvidence
		g.set(g.limiter.settle(float64(g.limiter.limit)*maxStep, "answers show no queue"))
	default:
		if elsewhere || r.waiting > 0 {
			// The limited routes may call it, and then it is late whenever they are.
			r.tolerated = max(2*r.tolerated, headroom)
		}
		g.free(r)
	}
}

func (g *Group) noteDelay(r *Request, latency time.Duration) {
	if route := r.route; r.epoch == g.epoch {
		route.delay += (latency - route.baseline.mean - route.delay) / recentSamples
	}
}

// sureDelay returns the wait behind the handler that a limited route's requests surely meet.
func (r *route) sureDelay() time.Duration {
	if r == nil || !r.limited || r.running() == 0 || r.lateRun < few {
		return 0
	}
	return r.delay - r.baseline.deviation
}

// apart reports whether a latency is too short for the queue that another route
// meets. A queue adds the same time to every request, or slows each by the same factor.
func (g *Group) apart(r *route, latency time.Duration) bool {
	other := g.slowest[0]
	if other == r {
		other = g.slowest[1]
	}
	delay := other.sureDelay() / maxStep
	if latency >= delay || other == nil {
		return false
	}
	return !r.baseline.late(latency-g.cpuDelay) || (latency.Seconds()/r.baseline.work()-1)*few < delay.Seconds()/other.baseline.work()
}
