package engine

import (
	"fmt"
	"math"
	"math/bits"
	"strings"
	"time"

	"github.com/headgate-go/headgate/lifo"
)

// Group is the state of one bottleneck: its routes, its limit and its counts.
type Group struct {
	// Untracked is the number of requests in flight that were admitted without
	// the engine. The driver keeps it up to date, for the ceiling.
	Untracked int

	name  string
	index int

	routes           []*route // the unnamed one, the consumers', then by age
	named            map[string]*route
	routeUsage       [2]usage // by resource
	tenants          usage
	inFlight, crowd  int // requests that hold a slot, and that count against the limit
	streams          int
	waiting          int
	consumers        int  // of those waiting
	held             int  // of those waiting, the ones that the limit applies to
	standing, losing bool // some lane has lost waiters; one of the limit's has
	freed            bool // a route has been freed, and may have waiters

	// pooled is the evidence from all the free routes together, for services
	// whose routes are each too rare to make a case in time.
	pooled  evidence
	limiter limiter
	logged  limiter
	window  window
	ends    uint32 // requests that have left the crowd
	epoch   uint32 // changes with the limit

	lastAnswer, lastWait, lastLoss, lastOverload time.Time // on the limited routes
	lastShed                                     time.Time
	patience, longestWait                        time.Duration
	latency                                      time.Duration
	// While nothing ends, extra slots are added at intervals that double.
	extra, stalls int

	sampled float64 // requests admitted since the last tick
	stride  int
	load    load
}

const unnamedRoute, consumerRoute = 0, 1

// AddGroup returns a new group.
func (e *Engine) AddGroup(name string) *Group {
	g := &Group{name: name, index: len(e.groups), named: map[string]*route{}, stride: 1}
	g.addRoute("")
	g.addRoute("")
	e.groups = append(e.groups, g)
	return g
}

func (g *Group) addRoute(name string) *route {
	place := uint16(len(g.routes) + 1)
	g.routes = append(g.routes, &route{name: name, mark: mark{place, place}})
	return g.routes[place-1]
}

func (g *Group) route(c Class) *route {
	if c.Kind == Consumer {
		return g.routes[consumerRoute]
	}
	if r := g.named[c.Route]; r != nil {
		return r
	}
	if c.Route == "" || len(g.named) >= MaxRoutes {
		return g.routes[unnamedRoute]
	}
	r := g.addRoute(strings.Clone(c.Route))
	g.named[r.name] = r
	return r
}

// Stride returns a power of two. Unless the group is strained, it is enough to
// bring one request in that many to the engine, at random, and start the others.
func (g *Group) Stride() int { return g.stride }

func (g *Group) allows(r *route) bool { return !r.limited || g.crowd < g.limiter.limit+g.extra }

// spares reports whether a route may start a request beyond the limit because it
// has none at work. The requests that fill the limit may be waiting for it, as
// when a handler calls its own server; its answers then show that it can be freed.
func (g *Group) spares(r *route) bool {
	return r.limited && r.running() == 0 && (!g.standing || g.stalls > 0)
}

func (g *Group) countWaiter(r *Request, n int) {
	l := r.lane
	g.waiting, r.route.waiting = g.waiting+n, r.route.waiting+n
	if l.rank.kind() == Consumer {
		g.consumers += n
	}
	if l.rank&heldByLimit != 0 {
		g.held += n
	}
}

func (g *Group) noteWait(now time.Time, r *route) {
	if !g.allows(r) {
		g.lastWait = now
		g.window.backlog = g.window.backlog || float64(g.held+1) >= (probe-1)*float64(g.limiter.limit)
	}
}

// enter and leave count a request that begins or ceases to load the server.
func (g *Group) enter(r *Request) {
	route := r.route
	if route.starts++; route.limited {
		g.gather(1)
	}
	r.sequence, r.epoch, r.rate, r.peers = route.starts, g.epoch, float32(route.rate()), int32(route.running())
	r.underLimit = route.limited
	r.position, r.crowd = g.ends+uint32(g.crowd), max(int32(g.crowd), r.peers*int32(r.weight))
}

func (g *Group) leave(r *Request) {
	if r.route.ends++; r.route.limited {
		g.gather(-1)
	}
}

func (g *Group) gather(n int) {
	g.crowd, g.ends = g.crowd+n, g.ends+uint32(max(-n, 0))
}

// answered learns from a request that was answered in time.
//
// A queue behind the handler makes answers late and keeps them in order. Work
// that has merely become slower, or that hangs for some, lets newer requests
// overtake older ones. The number overtaken is also a floor for the number that
// the server works on at once.
func (g *Group) answered(now time.Time, r *Request, latency time.Duration, enforcing bool) {
	route, base := r.route, &r.route.baseline
	overtaken := max(int(int32(r.sequence-route.ends-1)), 0)
	if int32(r.sequence-route.newestDone) > 0 {
		route.newestDone = r.sequence
	}
	g.load.answered += float64(r.weight)
	if route.limited || g.limiter.state == Open {
		g.latency += (latency - g.latency) / time.Duration(min(base.samples+1, latencySamples))
	}
	route.answer(now, latency, r.weight)
	if base.late(latency) && overtaken*inOrder <= route.running() {
		g.witness(now, r, latency)
	} else if g.held == 0 || !route.limited || latency <= base.mean+timerNoise/2 || overtaken*inOrder > 2*route.running() {
		g.refute(route)
	}
	// The memory is long in time too, or a slowly growing queue would pass for work.
	// The first requests to start meet the least queue; the first to end are the quickest.
	switch memory := max(baselineSamples, baselineLatencies*int(r.peers)); {
	case !base.known() || !route.limited || (r.sequence <= baselineSamples/4 && base.samples < baselineSamples):
		base.learn(latency, min(memory, base.samples+1))
	case g.limiter.state == Cautious && g.held == 0 && g.crowd <= g.limiter.limit:
		base.learn(latency, memory)
	}
	if route.limited {
		g.lastAnswer, g.stalls = now, 0
		if g.limiter.failing {
			g.set(g.limiter.recover())
		} else if g.counts(now, r) {
			if overtaken = max(int(int32(r.position-g.ends-1)), 0); !g.limiter.tight && !base.late(latency) {
				overtaken = 0 // it did not meet the queue
			}
			g.window.addAnswer(int(r.crowd), overtaken, latency, base)
			g.conclude(now, enforcing)
		}
	}
}

// crowding returns the concurrency that the route usually had when the request
// started, the one that it met, and whether that was more than chance explains.
func (r *Request) crowding() (usual, met float64, crowded bool) {
	usual, met = float64(r.rate)*r.route.baseline.mean.Seconds(), float64(r.peers)*float64(r.weight)
	return usual, met, met > headroom*usual+chance*math.Sqrt(usual)+1
}

// witness takes a late answer as evidence. Either the work has become that much
// slower, and needs a larger crowd for its throughput, or the crowd was a queue.
func (g *Group) witness(now time.Time, r *Request, latency time.Duration) {
	route := r.route
	route.lastLate, route.lateLatency = now, latency
	slowdown := float64(latency) / float64(max(route.baseline.mean, 1))
	usual, met, crowded := r.crowding()
	// Late answers come only as fast as the bottleneck works, so each speaks for
	// all that have gathered while it waited.
	weight := min(max(float64(route.running()+minLimit)/float64(r.peers+minLimit), 1), enoughEvidence/2)
	weight *= min(max(float64(latency)/float64(route.baseline.bound())-1, 1), 2.5)
	weight = min(weight, enoughEvidence*2/3)
	if r.testified {
		weight--
	}
	if route.limited && (crowded || (met > usual+math.Sqrt(usual)+1 && !r.underLimit)) {
		route.evidence.raise(weight)
		route.proven = route.proven || route.evidence.score == 2*enoughEvidence
		if crowded && !r.Due.IsZero() && r.Due.Sub(now)+r.Waited < now.Sub(r.started) {
			g.lastLoss = now // the handler took over half of its caller's time, and the next may take all
		}
		return
	}
	g.testify(now, route, weight, max(headroom*usual*slowdown, min(met, maxStep*met/slowdown)), max(usual, met/slowdown))
	if needed, usual := g.needs(); route.limited && !g.limiter.tight && needed > float64(g.limiter.limit) {
		g.set(impose(needed, max(usual, g.limiter.usual), "the work has become slower"))
	}
}

// suspect takes a request as a witness before it ends, since a flood grows for
// as long as the answer takes. It must be late, have met a crowd, and not have
// been overtaken, on a route that is still answering.
func (g *Group) suspect(now time.Time, r *Request) {
	route, base := r.route, &r.route.baseline
	if r.suspected = route.limited || base.late(now.Sub(r.started)); !r.suspected || route.limited || r.phase == Pausing {
		return
	}
	if usual, met, crowded := r.crowding(); crowded && int32(r.sequence-route.newestDone) > 0 && !base.late(now.Sub(route.lastDone)) {
		r.testified = true
		g.testify(now, route, 1, met, usual)
	}
}

// timedOut learns from a request whose caller gave up while it ran. That says
// nothing if the caller was less patient than the route is slow, or if quick
// answers have come meanwhile, as they do beside a shard that hangs.
func (g *Group) timedOut(now time.Time, r *Request, enforcing bool) {
	route, age := r.route, now.Sub(r.started)
	if age < r.Waited && route.limited && g.counts(now, r) {
		g.window.stale += route.baseline.mean.Seconds()
	}
	if age < max(min(route.baseline.mean, route.recent), timerNoise, r.Waited) {
		return
	}
	if route.lastDone.Before(r.started) || route.recent >= age/2 || (route.lastLate.After(r.started) && route.lateLatency >= age/2) {
		usual := max(float64(r.rate)*route.baseline.mean.Seconds(), 1)
		if g.testify(now, route, 1, maxStep*usual, usual); route.limited {
			g.lastLoss, route.proven = now, true
		}
	}
	if route.limited && g.counts(now, r) {
		g.window.addTimeout(int(r.crowd), age)
		g.conclude(now, enforcing)
	}
}

// counts reports whether a request that ends belongs in the window. That opens
// when every slot has turned over, and a request from under this limit has ended.
// A cautious limit has no trial to spoil, and must follow throughput at once.
func (g *Group) counts(now time.Time, r *Request) bool {
	w := &g.window
	if float64(r.crowd)*headroom < float64(g.limiter.limit) {
		return false // it says nothing of this limit
	}
	if w.skipped++; w.opened.IsZero() && (!g.limiter.tight || (r.epoch == g.epoch && (w.skipped >= g.limiter.limit || r.lost))) {
		w.opened = now
	}
	return !w.opened.IsZero()
}

// testify takes a request as a witness to a queue.
func (g *Group) testify(now time.Time, r *route, weight, needed, usual float64) {
	r.evidence.add(weight, needed, usual)
	if r.limited || r.running() <= r.tolerated {
		return
	}
	if g.pooled.add(weight, needed, usual); r.evidence.score >= enoughEvidence || (g.pooled.score >= enoughEvidence && r.evidence.witnesses > 1) {
		g.limit(now, r, fmt.Sprintf("requests to %q are late: the baseline is %v", r.name, rounded(r.baseline.mean)))
	}
}

// refute frees a route that has stopped showing a queue under a cautious limit.
// Under a tight limit no route shows one.
func (g *Group) refute(r *route) {
	if !r.limited {
		r.evidence.refute(1.5)
		g.pooled.refute(1.5)
		return
	}
	weight := 1.5
	if g.held > 0 {
		weight = 0.5
	}
	switch r.evidence.refute(weight); {
	case r.evidence.score > 0 || (g.limiter.tight && (r.proven || r.waiting > g.limiter.limit)) || r == g.routes[consumerRoute]:
	case r.waiting > g.limiter.limit: // too many to let in on the strength of a few answers
		r.evidence.score = enoughEvidence
		g.set(g.limiter.settle(float64(g.limiter.limit)*maxStep, "answers show no queue"))
	default:
		g.free(r)
	}
}

// restrain limits consumers as soon as they form a crowd. They take work as fast
// as they are let, long before any of it could be seen to be late.
func (g *Group) restrain(now time.Time, r *route) {
	if !r.limited && r.running() >= minWindow {
		r.evidence = evidence{}
		r.evidence.add(1, float64(r.running()), float64(r.running()))
		g.limit(now, r, "queue consumers take work as fast as they are let")
	}
}

// limit brings a route under the limit, and imposes one if there is none.
func (g *Group) limit(now time.Time, r *route, why string) {
	r.limited = true
	g.gather(r.running())
	if g.limiter.state == Open {
		g.lastAnswer, g.lastWait, g.stalls = now, now, 0
	}
	needed, usual := g.needs()
	if g.limiter.failing {
		g.limiter.usual = max(g.limiter.usual, usual)
	} else if !g.limiter.tight {
		g.set(impose(needed, usual, why))
	}
}

// needs sums up what the witnesses of the limited routes have shown.
func (g *Group) needs() (needed, usual float64) {
	for _, r := range g.routes {
		if e := &r.evidence; r.limited && e.witnesses > 0 {
			needed, usual = needed+e.needed/float64(e.witnesses), usual+e.usual/float64(e.witnesses)
		}
	}
	return needed, usual
}

// dearest returns the longest baseline of the limited routes.
func (g *Group) dearest() (longest time.Duration) {
	for _, r := range g.routes {
		if r.limited {
			longest = max(longest, r.baseline.mean+r.baseline.deviation())
		}
	}
	return longest
}

func (g *Group) free(r *route) {
	r.limited, g.freed = false, true
	g.gather(-r.running())
	if r.evidence, r.proven = (evidence{}), false; !g.limiter.tight {
		r.tolerated = max(2*r.tolerated, g.limiter.limit)
	}
	for _, r := range g.routes {
		if r.limited {
			return
		}
	}
	for _, r := range g.routes {
		r.tolerated = 0
	}
	g.pooled = evidence{}
	g.set(limiter{why: "no route shows a queue"})
}

func (g *Group) set(next limiter) {
	same := next.limit == g.limiter.limit && g.extra == 0
	if !same {
		g.epoch++
	}
	g.limiter, g.window, g.extra = next, window{}, 0
	if same {
		g.window.skipped = next.limit
	}
}

// conclude shows the limiter the window, each time that it has grown enough.
func (g *Group) conclude(now time.Time, enforcing bool) {
	w := &g.window
	if (w.answers+w.timeouts)%minWindow != 0 {
		return
	}
	w.backlog = w.backlog || float64(g.held) >= (probe-1)*float64(g.limiter.limit)
	if !enforcing {
		g.set(g.limiter)
		return
	}
	// Every slot has to be heard, since requests that start together are alike,
	// and so has each route that holds a fair part of them.
	f := w.figures(g.demand(now))
	f.whole = f.ended >= g.limiter.limit
	for _, r := range g.routes {
		f.whole = f.whole && (!r.limited || r.running()*inOrder < g.crowd || now.Sub(w.opened) >= r.recent)
	}
	if next, used := g.limiter.step(f); used || (w.stale > tolerance*w.baseline && next.state != Cautious) {
		g.set(next)
	}
}

// demand says how far the limited routes' requests outrun the limit. Consumers
// always ask for more than can be done, if they are kept waiting.
func (g *Group) demand(now time.Time) demand {
	switch {
	case g.losing || g.consumers > 0 || now.Sub(g.lastLoss) < g.calm():
		return losses
	case g.longestWait > maxStep*g.latency:
		return longQueue
	default:
		return absorbed
	}
}

// calm is how long something must not have happened to be over.
func (g *Group) calm() time.Duration { return max(calm, stallLatencies*g.latency, 2*g.patience) }

// recall takes note of a lane's mode. When one has turned round, the callers'
// patience is known, and for a while no lane needs losses of its own to follow.
func (g *Group) recall(now time.Time, l *lane) {
	waited, recent := l.queue.LongestWait(now), now.Sub(g.lastShed) < 2*g.calm()
	switch {
	case !l.queue.Standing() && recent && waited > g.patience*2/3:
		l.queue.Stand(now, g.patience)
	case l.queue.Mode() == lifo.Shedding:
		if g.lastShed = now; !recent {
			g.patience = max(l.queue.Patience(), 2*l.latency)
		}
	}
	limited := l.rank&heldByLimit != 0
	if limited {
		g.longestWait = max(g.longestWait, waited)
	}
	if l.queue.Standing() {
		g.standing, g.losing = true, g.losing || limited
	}
}

func (g *Group) tick(now time.Time, elapsed time.Duration, cpuUse float64, enforcing bool) {
	perTick := g.sampled * float64(TickEvery) / float64(max(elapsed, TickEvery))
	g.stride, g.sampled = 1<<bits.Len(uint(perTick/(2*samplesPerTick))), 0
	over := g.crowd > g.limiter.limit && now.Sub(g.lastLoss) < g.calm()
	g.load.update(elapsed, cpuUse, g.standing, over && !enforcing)
	if g.limiter.state == Open {
		return
	}
	if g.held > 0 {
		g.lastWait = now
	}
	if g.demand(now) > absorbed {
		g.lastOverload = now
	}
	switch quiet := now.Sub(g.lastAnswer); {
	case g.limiter.state == Raising && !g.limiter.tight && !g.limiter.climbing && g.demand(now) == losses:
		g.set(g.limiter.tighten(g.limiter.before))
	case now.Sub(g.lastWait) > g.calm() && (g.crowd == 0 && quiet > g.calm() || g.routes[consumerRoute].limited):
		for _, r := range g.routes {
			if r.limited {
				g.free(r)
			}
		}
	case g.limiter.tight && now.Sub(g.lastOverload) > g.calm():
		for _, r := range g.routes {
			if r.limited {
				r.evidence.score = 2 * enoughEvidence
			}
		}
		g.set(g.limiter.relax())
	case g.held > 0 && quiet > max(stallLatencies*max(g.latency, g.dearest()), moment)<<min(g.stalls, maxDoublings):
		// The requests at work may hang, or have become far slower. Others get
		// their chance: as many again, or just one if callers are being lost.
		g.lastAnswer, g.stalls = now, g.stalls+1
		if g.extra++; !g.losing && now.Sub(g.lastLoss) > g.calm() {
			g.extra += g.limiter.limit + g.extra - 2
		}
	}
}

func rounded(d time.Duration) time.Duration { return d.Round(10 * time.Microsecond) }
