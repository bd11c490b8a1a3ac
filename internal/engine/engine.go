// Package engine decides which requests start, wait or are refused.
//
// It has no clock, lock or goroutine: a driver hands it the time with each call
// and never makes two calls at once. Package admission drives it in a server,
// and package sim on virtual time. docs/internals.md describes the design.
//
// Four principles shape it:
//
//  1. Waiting is not losing. Nothing is refused that could still be answered in
//     time, until losses have shown an overload (package lifo).
//  2. Start from the safe side. A first limit is generous, and only losses start
//     the search for a tight one (limiter.go).
//  3. A limit must earn its place. It applies to the routes whose answers show a
//     queue behind the handler (evidence.go), and a step that costs
//     throughput is taken back (trial.go).
//  4. Share by cost. Routes and tenants are ranked by the time that they use
//     (usage.go), and so is a paced round (pacing.go).
package engine

import (
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/headgate-go/headgate/priority"
)

// Mode says how much the engine does, as in package admission.
type Mode uint8

// The modes.
const (
	Enforce Mode = iota
	Observe
	Off
)

// Settings are as in admission.Config.
type Settings struct {
	Mode                     Mode
	MaxConcurrency, MaxQueue int
	MaxWait                  time.Duration
}

// Driver is what the engine asks of the code that runs it. Its methods must not
// block or call the engine.
type Driver interface {
	// Hurry asks for the next Tick now.
	Hurry()
	// Log reports a change of state.
	Log(level slog.Level, message string, attrs ...slog.Attr)
}

// Engine holds the state of admission for one process.
type Engine struct {
	driver   Driver
	settings Settings
	forced   Reason
	closed   bool

	groups   []*Group
	lanes    []*lane // by rank
	resuming []*Request
	watch    watchList
	pacer    pacer
	memory   memory
	pressure Pressure
	random   *rand.Rand

	lastTick, lastActive time.Time
	reported             reported
	Counts
}

// New returns an engine with default settings and no groups.
func New(driver Driver, seed uint64) *Engine {
	return &Engine{driver: driver, random: rand.New(rand.NewPCG(seed, 0)), pressure: Pressure{CPUs: 1}}
}

// Configure changes the settings, and brings the waiters in line with them.
func (e *Engine) Configure(now time.Time, s Settings) {
	e.settings = s
	e.dispatch(now)
	for _, g := range e.groups {
		e.trim(now, g, e.maxQueue())
	}
}

// RefuseAll refuses every later request for the reason, or stops that if it is None.
func (e *Engine) RefuseAll(reason Reason) { e.forced = reason }

// Close refuses the waiters and, while it enforces, all later requests.
func (e *Engine) Close(now time.Time) {
	e.closed = true
	for _, l := range e.lanes {
		for l.queue.Len() > 0 {
			e.drop(now, l.queue.Oldest().Value, Closed)
		}
	}
	e.dispatch(now)
}

func (e *Engine) enforcing() bool { return e.settings.Mode == Enforce && !e.closed }

// Arrive starts, queues or refuses a request, and returns its phase: Running,
// Waiting or Done. The owner of a waiting request is woken exactly once.
func (e *Engine) Arrive(now time.Time, g *Group, r *Request, c Class) Phase {
	l := e.classify(now, g, r, c)
	if c.Kind == Consumer && e.enforcing() {
		g.restrain(now, r.route)
		l = e.laneFor(r, c.Kind)
	}
	reason := e.bar(r, c, l)
	if c.Kind != Retry && c.Dead == None {
		g.balance(-1)
	}
	switch {
	case reason != None:
	case e.startsAtOnce(now, r, l):
		l.queue.Bypass()
		l.started(promptCredit)
		r.charge()
		e.start(now, r)
	default:
		reason = e.enqueue(now, r, l)
	}
	if reason != None {
		e.refuse(r, reason)
	}
	return r.phase
}

// Screen returns the reason for which Arrive is sure to refuse a request, and
// counts the refusal. After None, nothing has been counted.
func (e *Engine) Screen(now time.Time, g *Group, c Class) Reason {
	r := new(Request)
	l := e.classify(now, g, r, c)
	reason := e.barDead(c, l)
	// A cohort that is drawn here would not be the one that Arrive draws.
	if reason == None && g.waiting > 0 && r.cohort == c.Cohort && !e.startsAtOnce(now, r, l) {
		reason = e.turnAway(now, r, l)
	}
	if reason != None {
		if c.Kind != Retry && c.Dead == None {
			g.balance(-1)
		}
		e.refuse(r, reason)
	}
	return reason
}

func (e *Engine) classify(now time.Time, g *Group, r *Request, c Class) *lane {
	if e.pacer.due.IsZero() {
		e.pacer.due = now // an arrival ends the driver's rest
	}
	e.checkLag(now)
	e.lastActive, e.pacer.transfers = now, e.pacer.transfers+max(c.Weight, 1)
	*r = Request{
		Owner: r.Owner, Due: r.Due, Left: r.Left,
		level: uint8(c.Level.Index()), retry: c.Kind == Retry, weight: float32(max(c.Weight, 1)),
		group: g, route: g.route(c), tenant: g.tenants.mark(c.Tenant), cohort: c.Cohort,
	}
	g.offered += float64(r.weight)
	e.memory.classify(r, c)
	l := e.laneFor(r, c.Kind)
	e.rankByCohort(now, r, l)
	r.Cutoff = e.advertise(r, l)
	return l
}

// bar applies the rules that do not depend on the queue or the limit.
func (e *Engine) bar(r *Request, c Class, l *lane) Reason {
	if reason := e.barDead(c, l); reason != None || c.Kind == Consumer {
		return reason
	}
	reason := c.Dead
	if reason == None && e.shedsForCPU(r) {
		reason = CPU
	}
	if e.settings.Mode == Enforce {
		return reason
	}
	if reason == None && e.reported.overloaded && r.verdict(e.lastActive) == Doomed {
		reason = Doomed
	}
	if reason == None && e.memory.holdsBack(e.lastActive, r) {
		reason = Memory
	}
	if e.settings.Mode == Observe && reason != None && reason != Canceled {
		e.WouldRefuse[r.level][reason-1]++
	}
	return None
}

// barDead refuses work that nobody can use. A consumer is refused in any mode,
// or its loop could not end.
func (e *Engine) barDead(c Class, l *lane) Reason {
	switch {
	case e.forced != None:
		return e.forced
	case e.settings.Mode != Enforce && c.Kind != Consumer:
		return None
	case e.closed:
		return Closed
	case c.Dead != None && e.pacer.flooded(e.lastActive):
		l.queue.TurnAway() // it was lost in the sockets, which are a queue too
	}
	return c.Dead
}

// shedsForCPU applies the CPU rule. It leaves light tenants to the queue, so
// that they do not pay for a heavy one.
func (e *Engine) shedsForCPU(r *Request) bool {
	return int(r.level) == priority.Low.Index() && e.pressure.CPUShare > 0 &&
		(r.tenant == mark{} || r.group.tenants.tier(r.tenant) >= heavyTier) && e.random.Float64() < e.pressure.CPUShare
}

func (e *Engine) refuse(r *Request, reason Reason) {
	reason = e.memory.blame(e.lastActive, r, reason)
	r.Reason = reason
	e.Refused[r.level][reason-1]++
	if r.route.refused += uint64(r.weight); r.route.limited && reason == QueueTimeout {
		r.group.window.shed++
	}
	if r.lane != nil || reason == QueueTimeout {
		r.route.lastLost = e.lastActive
	}
	e.pacer.transfers += int(r.weight)
	if reason == QueueTimeout || reason == QueueFull || reason == CPU || reason == Memory || r.group.standing {
		r.group.load.offer(r)
	}
}

func (e *Engine) start(now time.Time, r *Request) {
	r.group.load.offer(r)
	r.group.load.admitted += float64(r.weight)
	r.group.admitted += float64(r.weight)
	r.group.balance(1)
	e.pacer.spend(now, r.route, int(r.weight))
	e.move(now, r, Running)
	if g := r.group; r.route == g.routes[consumerRoute] && r.route.limited && g.fetching(now) {
		r.crowd = max(r.crowd, int32(g.limiter.limit)) // the rest of its clump is about to start
	}
}
