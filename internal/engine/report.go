package engine

import (
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/headgate-go/headgate/priority"
)

// Counts run from the engine's creation. Tables are indexed by priority, then by
// reason less one.
type Counts struct {
	Refused, WouldRefuse [priority.Count][ReasonCount]uint64
	Waits                Waits
}

// WaitBounds are the upper bounds of all but the last bucket of [Waits].
var WaitBounds = [...]time.Duration{
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond,
	25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond,
	500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second,
}

// Waits is a histogram of the time spent in the queue.
type Waits struct {
	Counts [len(WaitBounds) + 1]uint64
	Sum    time.Duration
}

func (w *Waits) observe(wait time.Duration, n int) {
	bucket, _ := slices.BinarySearch(WaitBounds[:], wait)
	w.Counts[bucket] += uint64(n)
	w.Sum += wait * time.Duration(n)
}

// reported is what the log has last said of the process.
type reported struct {
	overloaded bool
	until      time.Time // keeps it from flickering
	routes     time.Time // when their failures were last looked at
}

// report logs the changes of state.
func (e *Engine) report(now time.Time) {
	// In Observe mode no queue can stand, so a long lag is the sign of a CPU overload.
	overloaded := e.settings.Mode == Observe && e.pacer.lag >= moment
	for _, g := range e.groups {
		overloaded = overloaded || g.standing || g.load.swamped
		if l := g.limiter; l.state != g.logged.state || l.limit != g.logged.limit || l.why != g.logged.why {
			g.logged = l
			e.driver.Log(slog.LevelDebug, "admission: limit changed", slog.String("group", g.name),
				slog.String("state", l.state.String()), slog.Int("limit", l.limit), slog.Int("in_flight", g.inFlight),
				slog.Int("queued", g.waiting), slog.String("why", l.why),
				slog.Float64("throughput", math.Round(100*g.measured.throughput)/100), slog.Float64("crowd", math.Round(g.measured.crowd)))
		}
	}
	if now.Sub(e.reported.routes).Abs() >= calm {
		e.reported.routes = now
		for _, g := range e.groups {
			for _, r := range g.routes {
				e.reportFailures(g, r)
			}
		}
	}
	if overloaded {
		e.reported.until = now.Add(calm)
	}
	if overloaded = now.Before(e.reported.until); overloaded == e.reported.overloaded {
		return
	}
	e.reported.overloaded = overloaded
	level, message := slog.LevelInfo, "admission: overload ended"
	if overloaded {
		level, message = slog.LevelWarn, "admission: overload began"
	}
	worst := slices.MaxFunc(e.groups, func(a, b *Group) int { return a.waiting + a.crowd - b.waiting - b.crowd }).Status()
	if worst.State == Open {
		worst.Why = "" // that is why there is no limit, and no cause of an overload
	}
	e.driver.Log(level, message, slog.Bool("cpu_backlog", e.pacer.on),
		slog.String("group", worst.Name), slog.Int("limit", worst.Limit), slog.Int("in_flight", worst.InFlight),
		slog.Int("queued", worst.Queued), slog.Duration("latency", rounded(worst.Latency)), slog.String("why", worst.Why))
}

// reportFailures logs when most of a route's admitted requests begin to fail, and when few do again.
func (e *Engine) reportFailures(g *Group, r *route) {
	var ended uint64
	for outcome, count := range r.finished {
		ended += count - r.logged[outcome]
	}
	if ended < minWindow {
		return
	}
	failed := r.finished[Failed] - r.logged[Failed]
	r.logged = r.finished
	level, message := slog.LevelWarn, "admission: route is failing"
	switch {
	case !r.failing && 2*failed > ended:
	case r.failing && few*failed < ended:
		level, message = slog.LevelInfo, "admission: route has recovered"
	default:
		return
	}
	r.failing = !r.failing
	e.driver.Log(level, message, slog.String("group", g.name), slog.String("route", r.name), slog.Uint64("failed", failed), slog.Uint64("of", ended))
}

// Overloaded reports whether more work has lately arrived than can be done.
func (e *Engine) Overloaded() bool { return e.reported.overloaded }

// Pacing reports whether the CPU has a backlog.
func (e *Engine) Pacing() bool { return e.pacer.on }

// GroupStatus is the state of a group.
type GroupStatus struct {
	Name, Why                        string
	State                            State
	Limit, InFlight, Queued, Streams int
	Standing                         bool
	Latency                          time.Duration
	Load                             float64
}

// Status returns the state of the group.
func (g *Group) Status() GroupStatus {
	return GroupStatus{
		Name: g.name, Why: g.limiter.why, State: g.limiter.state, Limit: g.limiter.limit,
		InFlight: g.inFlight, Queued: g.waiting, Streams: g.streams,
		Standing: g.standing, Latency: g.latency, Load: g.load.ratio,
	}
}

// RouteStatus is the state of a route.
type RouteStatus struct {
	Name                    string
	Latency, Baseline, Busy time.Duration
	Limited                 bool
	Finished                [OutcomeCount]uint64
	Refused                 uint64
	Memory                  int64
}

// Routes yields the state of each route that has been used. Consumers are left out.
func (g *Group) Routes(yield func(RouteStatus) bool) {
	for i, r := range g.routes {
		if i == consumerRoute || (r.starts == 0 && r.refused == 0) {
			continue
		}
		if !yield(RouteStatus{r.name, r.recent, r.baseline.mean, r.busy, r.limited, r.finished, r.refused, int64(r.footprint.total())}) {
			return
		}
	}
}
