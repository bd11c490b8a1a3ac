package engine

import (
	"math"
	"slices"
	"time"
)

// This file brings routes under a group's limit, and frees them.

// limit brings routes under the limit, and imposes one if there is none.
func (g *Group) limit(now time.Time, why string, routes ...*route) {
	for _, r := range routes {
		r.limited, g.crowd = true, g.crowd+r.running()
	}
	if g.limiter.state == Open {
		g.lastAnswer, g.lastWait = now, now
	}
	next := g.firstLimit(why)
	if l := g.limiter; l.tight || (l.proven && l.limit > next.limit) { // what trials have shown still holds
		l.usual = next.usual
		next = l.settle(max(float64(l.limit), headroom*next.usual), why)
	}
	g.restart(next)
}

// free lets a route go, and lifts the limit if it was the last.
func (g *Group) free(r *route) {
	r.limited, r.evidence, r.delay, g.freed = false, evidence{}, 0, true
	r.baseline.peers = max(r.baseline.peers, float64(r.atWork))
	g.crowd -= r.running()
	if slices.ContainsFunc(g.routes, func(r *route) bool { return r.limited }) {
		g.restart(g.limiter.settle(float64(g.limiter.limit), "requests to \""+r.name+"\" meet no queue"))
		return
	}
	for _, r := range g.routes {
		r.tolerated = 0
	}
	g.pooled = evidence{}
	g.restart(limiter{why: "no route shows a queue"})
}

// rebase takes a route's slower work for its baseline, and frees it. The larger crowd
// that it now has is usual, for the other routes too.
func (g *Group) rebase(r *route) {
	before := r.baseline.usual()
	r.baseline.scale(r.evidence.alone / r.baseline.work())
	for _, other := range g.routes {
		other.baseline.groupPeers += r.baseline.usual() - before
	}
	if r.evidence = (evidence{}); r.limited {
		g.free(r)
	}
}

// restart is set, for when the limited routes have changed and what was measured is void.
func (g *Group) restart(next limiter) {
	next.before = figures{}
	g.epoch++
	g.set(next)
}

// firstLimit returns a cautious limit for the limited routes, from their evidence.
// It is at least twice what their throughput needs at the baseline, and above the
// crowd that they usually have, or would have if the work is as slow as its samples.
func (g *Group) firstLimit(why string) limiter {
	b, throughput, peers := g.belief(), 0.0, 0.0
	for r := range g.limitedRoutes {
		base, e := &r.baseline, &r.evidence
		throughput += max(r.rate()*base.work(), e.done/max(e.seconds, math.SmallestNonzeroFloat32))
		peers += max(base.peers, base.rate*(e.alone-(chance+1)*base.deviation.Seconds()))
	}
	return impose(b, max(maxStep*max(b.usual, throughput, 1), headroom*peers), why)
}

// belief sums up what the limited routes' evidence says of their work.
func (g *Group) belief() belief {
	usual, slower, atMost := math.SmallestNonzeroFloat32, 0.0, 0.0
	for r := range g.limitedRoutes {
		least, most := r.presentWork()
		usual, slower, atMost = usual+r.baseline.usual(), slower+r.baseline.rate*least, atMost+r.baseline.rate*most
	}
	return belief{usual: usual, slower: max(slower/usual, 1), atMost: atMost / usual}
}

func (g *Group) limitedRoutes(yield func(*route) bool) {
	for _, r := range g.routes {
		if r.limited && !yield(r) {
			return
		}
	}
}

// restrain limits consumers as soon as they form a crowd. They take work as fast
// as they are let, long before any of it could be seen to be late.
func (g *Group) restrain(now time.Time, r *route) {
	if !r.limited && r.running() >= minWindow {
		r.evidence = evidence{score: 1, done: minWindow / maxStep, seconds: 1}
		g.limit(now, "queue consumers take work as fast as they are let", r)
	}
}

// brace limits the busy routes after a pause, before its flood can enter a pool.
// Those that have room are freed by their first answers.
func (g *Group) brace(now time.Time, pause time.Duration) {
	var busy []*route
	for _, r := range g.routes {
		if !r.limited && r.baseline.known() && now.Sub(r.lastDone) < pause+calm {
			r.evidence, busy = evidence{score: enoughEvidence}, append(busy, r)
		}
	}
	if len(busy) > 0 {
		g.limit(now, "the process was paused for "+rounded(pause).String(), busy...)
	}
}

// survey sums up the limited routes, for the answers until the next tick.
func (g *Group) survey() {
	g.slowest, g.dearest = [2]*route{}, 0
	for r := range g.limitedRoutes {
		g.dearest = max(g.dearest, r.baseline.mean+r.baseline.deviation)
		if delay := r.sureDelay(); delay > g.slowest[0].sureDelay() {
			g.slowest = [2]*route{r, g.slowest[0]}
		} else if delay > g.slowest[1].sureDelay() {
			g.slowest[1] = r
		}
	}
	if !g.limiter.tight {
		b := g.belief()
		g.limiter.usual, g.limiter.atMost = b.usual, b.atMost
	}
}

// reviewLimit does to a limit what depends on time alone: it loosens one that is
// not needed, and lets a few requests pass while nothing ends.
func (g *Group) reviewLimit(now time.Time) {
	if g.survey(); g.held > 0 {
		g.lastWait = now
	}
	if g.demand(now) > absorbed {
		g.lastOverload = now
	}
	stall := max(stallLatencies*max(g.latency, g.dearest), moment)
	switch quiet, unused := now.Sub(g.lastAnswer), g.unused(now); {
	case unused && (g.crowd == 0 && quiet > g.calm() || g.routes[consumerRoute].limited):
		for r := range g.limitedRoutes {
			g.free(r)
		}
	case unused && g.limiter.state != Cautious && !g.limiter.tight:
		g.set(g.limiter.settle(g.limiter.safe(), "the limit is above the demand"))
	case g.limiter.tight && now.Sub(g.lastOverload) > g.calm():
		for r := range g.limitedRoutes {
			r.evidence.score = 2 * enoughEvidence
		}
		g.set(g.limiter.relax())
	case g.held > 0 && now.Sub(g.lastPass) > max(stall, quiet/(few*few)) && quiet > stall:
		// The requests at work may hang, or have become far slower. Others get
		// their chance: a whole limit of them, or just one if callers are being lost.
		if g.lastPass, g.passes = now, 1; !g.losing && now.Sub(g.lastLoss) > g.calm() {
			g.passes = min(g.limiter.limit, g.held)
		}
	}
}
