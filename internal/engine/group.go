package engine

import (
	"math/bits"
	"strings"
	"time"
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
	inFlight, crowd  int   // requests that hold a slot, and that count against the limit
	streams          int   // admitted requests that hold no slot
	atWork           int32 // running requests, with those that they stand for
	waiting          int
	followers        int  // the requests that those waiting stand for, besides themselves
	consumers        int  // of those waiting
	held             int  // of those waiting, the ones that the limit applies to
	standing, losing bool // some lane has lost waiters; one of the limit's has
	ranked           bool // some lane of first attempts has, so that turns go by rank
	topStanding      int  // the highest level of such a lane
	freed            bool // a route has been freed, and may have waiters

	pooled evidence // from all the free routes together
	// slowest are the two limited routes that meet the longest wait behind the
	// handler, and dearest is the longest that work on any usually takes.
	slowest [2]*route
	dearest time.Duration
	// cpuDelay is how much a backlog of the CPU can add to any latency.
	cpuDelay time.Duration
	flooded  bool // the sockets may hold requests from a pause
	// spare counts the recent starts beyond the arrivals of first attempts.
	spare int

	limiter  limiter
	logged   limiter // as last reported
	window   window
	measured figures  // of the last window that was used
	done     progress // of the limited routes
	epoch    uint32   // changes with the limit

	lastAnswer, lastWait, lastLoss, lastOverload time.Time     // on the limited routes
	lastFetch                                    time.Time     // when a consumer last ceased to wait
	lastShed                                     time.Time     // when a lane last shed or turned round
	patience, longestWait                        time.Duration // of callers, as last seen; in the limit's lanes now
	latency                                      time.Duration // the recent mean, of the limited routes if any
	// While nothing ends, passes let so many requests start beyond the limit.
	passes   int
	lastPass time.Time

	offered, admitted float64 // since the last tick
	stride, batch     int
	load              load
}

const unnamedRoute, consumerRoute = 0, 1

// AddGroup returns a new group.
func (e *Engine) AddGroup(name string) *Group {
	g := &Group{name: name, index: len(e.groups), named: map[string]*route{}, stride: 1, batch: 1}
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

// allows reports whether the limit has room. A cautious one also makes room for the
// route's usual requests that are merely waiting for a CPU.
func (g *Group) allows(r *route) bool {
	limit := g.limiter.limit
	if !g.limiter.tight && !g.flooded {
		limit += int(r.baseline.rate * g.cpuDelay.Seconds())
	}
	return !r.limited || g.crowd < limit || g.passes > 0
}

// restricts reports whether the limit keeps requests out. Few wait while they are being shed.
func (g *Group) restricts() bool { return g.held > 0 || g.losing }

// admits reports whether the limit lets a request start.
func (g *Group) admits(now time.Time, r *Request) bool {
	return g.allows(r.route) || g.spares(r) || r.phase == Waiting && g.lends(now, r)
}

// spares reports whether a request may start beyond the limit, because other routes
// fill it and its own has less than its usual crowd. They may be waiting for it, as
// when a handler calls its own server; its answers then show that it can be freed.
func (g *Group) spares(r *Request) bool {
	own := r.route.running()
	return r.route.limited && float64(own) < r.route.usualCrowd(g.dearest) && (g.crowd-own)*few >= (few-1)*g.limiter.limit &&
		(!g.standing || int(r.level) >= g.topStanding)
}

func (g *Group) countWaiter(r *Request, n int) {
	l := r.lane
	g.waiting, r.route.waiting = g.waiting+n, r.route.waiting+n
	if g.followers += n * (int(r.weight) - 1); l.rank.kind() == Consumer {
		g.consumers += n
	}
	if l.rank&heldByLimit != 0 {
		g.held += n
	}
}

func (g *Group) noteWait(now time.Time, r *route) {
	if g.allows(r) {
		return
	}
	// One consumer that waits stands for all the work that it has yet to fetch.
	g.lastWait, g.window.backlog = now, g.window.backlog || r == g.routes[consumerRoute]
	g.noteBacklog(g.held + 1)
}

// enter and leave count a request that begins or ceases to load the server.
func (g *Group) enter(r *Request) {
	route := r.route
	route.starts, route.atWork, g.atWork = route.starts+1, route.atWork+int32(r.weight), g.atWork+int32(r.weight)
	r.sequence, r.epoch, r.rate, r.underLimit = route.starts, g.epoch, float32(route.rate()), route.limited
	r.peers, r.groupPeers, r.crowd, r.done = route.atWork, g.atWork, route.atWork, r.progress()
	if route.limited {
		g.crowd, g.passes = g.crowd+1, max(g.passes-1, 0)
		r.crowd = int32(g.crowd)
	}
}

func (g *Group) leave(r *Request) {
	route := r.route
	route.ends, route.atWork, g.atWork = route.ends+1, route.atWork-int32(r.weight), g.atWork-int32(r.weight)
	if route.limited {
		g.crowd--
	}
	if r.stale {
		g.done.stale, r.stale = g.done.stale+route.baseline.work(), false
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
	unused := g.unused(now) // the trial of a limit that nobody reaches never ends
	return (l.state != Raising || g.held > l.limit || unused) && g.crowd <= l.limit && !l.failing
}

// unused reports whether the limit has held nobody back lately.
func (g *Group) unused(now time.Time) bool { return now.Sub(g.lastWait) > g.calm() }

// calm is how long something must not have happened to be over.
func (g *Group) calm() time.Duration { return max(calm, stallLatencies*g.latency, 2*g.patience) }

func (g *Group) tick(now time.Time, elapsed time.Duration, cpuUse float64, enforcing bool) {
	ticks := float64(max(elapsed, TickEvery)) / float64(TickEvery)
	g.stride, g.batch = 1<<bits.Len(uint(g.admitted/ticks/(2*samplesPerTick))), 1<<bits.Len(uint(g.offered/ticks/decisionsPerTick))
	g.offered, g.admitted = 0, 0
	over := g.crowd > g.limiter.limit && now.Sub(g.lastLoss) < g.calm()
	g.load.update(elapsed, cpuUse, g.standing, over && !enforcing)
	if g.limiter.state != Open {
		g.reviewLimit(now)
	}
}

func rounded(d time.Duration) time.Duration { return d.Round(10 * time.Microsecond) }
