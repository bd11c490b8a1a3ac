package engine

import (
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
	index int // in Engine.groups

	routes           []*route // the unnamed one, the consumers', then by age
	named            map[string]*route
	routeUsage       [2]usage // by resource
	tenants          usage
	inFlight, crowd  int // requests that hold a slot, and that count against the limit
	streams          int // admitted requests that hold no slot
	waiting          int
	consumers        int  // of those waiting
	held             int  // of those waiting, the ones that the limit applies to
	standing, losing bool // some lane has lost waiters; one of the limit's has
	freed            bool // a route has been freed, and may have waiters

	pooled evidence // from all the free routes together
	// delays are the two longest waits behind the handler on limited routes, and
	// slowest has the first. Dearest is the longest that work on one usually takes.
	delays  [2]time.Duration
	slowest *route
	dearest time.Duration
	// cpuDelay is how much a backlog of the CPU can add to any latency.
	cpuDelay time.Duration
	flooded  bool // the sockets may hold requests from a pause
	// spare counts the recent starts beyond the arrivals of first attempts.
	spare int

	limiter limiter
	logged  limiter // as last reported
	window  window
	ends    uint32 // requests that have left the crowd
	epoch   uint32 // changes with the limit

	lastAnswer, lastWait, lastLoss, lastOverload time.Time     // on the limited routes
	lastFetch                                    time.Time     // when a consumer last ceased to wait
	lastShed                                     time.Time     // when a lane last shed or turned round
	patience, longestWait                        time.Duration // of callers, as last seen; in the limit's lanes now
	latency                                      time.Duration // the recent mean, of the limited routes if any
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
		// One consumer that waits stands for all the work that it has yet to fetch.
		g.window.backlog = g.window.backlog || r == g.routes[consumerRoute] || float64(g.held+1) >= (probe-1)*float64(g.limiter.limit)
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
func (g *Group) answered(now time.Time, r *Request, latency time.Duration, enforcing bool) {
	route, base := r.route, &r.route.baseline
	g.load.answered += float64(r.weight)
	if route.limited || g.limiter.state == Open {
		g.latency += (latency - g.latency) / time.Duration(min(base.samples+1, latencySamples))
	}
	if route.answer(now, r, latency); route.limited && r.epoch == g.epoch {
		route.delay += (latency - base.mean - route.delay) / recentSamples
	}
	late := g.hear(now, r, latency)

	// The memory is long in time too, or a slowly growing queue would pass for work.
	// The first requests to start meet the least queue; the first to end are the quickest.
	// Consumers crowd the handler from the start, so only their very first answers are used.
	consumer := route == g.routes[consumerRoute]
	early := r.sequence <= baselineSamples/4 && !consumer
	switch memory := max(baselineSamples, baselineLatencies*int(r.peers)); {
	case !base.known() && !consumer && r.sequence > max(minBaseline, route.ends+1) && route.ends < baselineSamples/2: // it overtook others
	case !base.known() || (early && base.samples < baselineSamples && r.peers > 1 && g.pooled.score < enoughEvidence):
		base.learn(latency, base.samples+1)
	case g.cpuDelay > 0, late && !route.limited && max(g.pooled.score, route.evidence.score) > enoughEvidence*2/3: // it may have waited
	case !route.limited:
		base.learn(latency, min(memory, base.samples+1))
	case g.limiter.state == Cautious && g.held == 0 && g.crowd <= g.limiter.limit:
		base.drift(latency, memory)
	}
	if !route.limited {
		return
	}
	if g.lastAnswer, g.stalls = now, 0; g.limiter.failing {
		g.set(g.limiter.recover())
	} else if g.counts(now, r) {
		g.window.addAnswer(int(r.crowd), max(int(int32(r.position-g.ends-1)), 0), late, latency, base)
		g.conclude(now, enforcing)
	}
}

// timedOut learns from a request whose caller gave up while it ran. That says
// nothing of the handler if the caller was less patient than the route is slow,
// or had spent its patience in the queue.
func (g *Group) timedOut(now time.Time, r *Request, enforcing bool) {
	route, age := r.route, now.Sub(r.started)
	usual := moment / 2
	if route.baseline.known() {
		usual = max(min(route.baseline.mean, route.recent), timerNoise)
	}
	if age >= max(usual, r.Waited) {
		g.hearTimeout(now, r, age)
	}
	switch {
	case !route.limited || !g.counts(now, r):
	case age < r.Waited:
		g.window.stale += route.baseline.mean.Seconds()
	case age >= usual:
		g.window.addTimeout(int(r.crowd), age)
		g.conclude(now, enforcing)
	}
}

// fills reports whether a request met about as large a crowd as the limit allows.
func (g *Group) fills(r *Request) bool { return float64(r.crowd)*headroom >= float64(g.limiter.limit) }

// counts reports whether a request that ends belongs in the window. That opens
// when every slot has turned over, and a request from under this limit has ended.
// A cautious limit has no trial to spoil, and must follow throughput at once.
func (g *Group) counts(now time.Time, r *Request) bool {
	w := &g.window
	if !g.fills(r) {
		return false
	}
	if w.skipped++; w.opened.IsZero() && (!g.limiter.tight || (r.epoch == g.epoch && (w.skipped >= g.limiter.limit || r.lost))) {
		w.opened = now
	}
	return !w.opened.IsZero()
}

func (g *Group) set(next limiter) {
	same := next.limit == g.limiter.limit && g.extra == 0
	if !same {
		g.epoch++
	}
	if !next.failing && (next.limit < g.limiter.limit || g.limiter.failing) {
		g.delays = [2]time.Duration{}
		for _, r := range g.routes {
			r.delay = 0
		}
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
	f := w.figures(g.demand(now), g.limiter.tight)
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
	case g.losing || g.fetching(now) || now.Sub(g.lastLoss) < g.calm():
		return losses
	case g.longestWait > maxStep*g.latency:
		return longQueue
	default:
		return absorbed
	}
}

// fetching reports whether consumers take each slot as it is freed. One that has
// just been let in is back at once, though it is not waiting yet.
func (g *Group) fetching(now time.Time) bool {
	return g.consumers > 0 || now.Sub(g.lastFetch).Abs() < timerNoise
}

// balance counts a start, or with -1 the arrival of a first attempt.
func (g *Group) balance(n int) { g.spare = min(max(g.spare+n, 0), 2*g.clump()) }

// catchingUp reports whether the server gets through more than it is asked for,
// by more than one clump of starts. No waiter is then hopeless, however low.
func (g *Group) catchingUp() bool { return g.spare > g.clump() }

func (g *Group) clump() int { return minWindow + 2*max(g.limiter.limit, g.inFlight) }

// settled reports whether the queue's growth shows how the server keeps up. It
// does not while a change of limit moves waiters into the handler or holds them
// back, nor while nothing is answered.
func (g *Group) settled(now time.Time) bool {
	l := &g.limiter
	unused := now.Sub(g.lastWait) > g.calm() // the trial of a limit that nobody reaches never ends
	return (l.state != Raising || g.held > l.limit || unused) && g.crowd <= l.limit+g.extra && !l.failing
}

// calm is how long something must not have happened to be over.
func (g *Group) calm() time.Duration { return max(calm, stallLatencies*g.latency, 2*g.patience) }

// recall takes note of a lane's mode. When one has turned round, the callers'
// patience is known, and for a while no lane needs losses of its own to follow.
func (g *Group) recall(now time.Time, l *lane) {
	waited, recent := l.queue.LongestWait(now), now.Sub(g.lastShed) < 2*g.calm()
	switch {
	case l.queue.Mode() == lifo.Shedding && l.rank.kind() != Retry && g.catchingUp():
		l.queue.Retest(now)
	case !l.queue.Standing() && recent && waited > g.patience*2/3:
		l.queue.Stand(now, g.patience)
	case l.rank.kind() == Retry: // a retry or hedge may have had only a part of its caller's time
	case l.queue.Mode() == lifo.Shedding || (l.queue.Standing() && !recent):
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
	if g.survey(); g.held > 0 {
		g.lastWait = now
	}
	if g.demand(now) > absorbed {
		g.lastOverload = now
	}
	switch quiet := now.Sub(g.lastAnswer); {
	case g.limiter.state == Raising && !g.limiter.tight && g.demand(now) == losses && !g.gaining():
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
	case g.held > 0 && quiet > max(stallLatencies*max(g.latency, g.dearest), moment)<<min(g.stalls, maxDoublings):
		// The requests at work may hang, or have become far slower. Others get
		// their chance: as many again, or just one if callers are being lost.
		g.lastAnswer, g.stalls = now, g.stalls+1
		if g.extra++; !g.losing && now.Sub(g.lastLoss) > g.calm() {
			g.extra += g.limiter.limit + g.extra - 2
		}
	}
}

// gaining reports whether the trial of a higher limit has added no delay so far,
// or follows one that brought more throughput.
func (g *Group) gaining() bool {
	if g.limiter.climbing || g.window.answers < minWindow {
		return g.limiter.climbing
	}
	return g.window.figures(losses, false).slowdown < g.limiter.before.slowdown*(1+tolerance)
}

func rounded(d time.Duration) time.Duration { return d.Round(10 * time.Microsecond) }
