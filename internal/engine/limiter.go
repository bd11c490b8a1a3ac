package engine

import (
	"fmt"
	"math"
)

// State is the state of a group's limit.
type State uint8

// The states.
const (
	Open     State = iota // there is no limit
	Cautious              // the limit is generous, and nothing has been lost
	Raising               // a higher limit is being tried
	Lowering              // a lower limit is being tried
	Holding               // the limit is just above the knee
)

func (s State) String() string {
	return [...]string{"open", "cautious", "raising", "lowering", "holding"}[s]
}

// limiter looks for the knee of the throughput curve: the concurrency that just
// fills the bottleneck. The slowdown suggests which step to try, and a step is
// taken back if it costs throughput. So a wrong baseline costs one trial, and
// cannot make the limit drift.
type limiter struct {
	state State
	limit int
	why   string

	// tight is set once losses have started the search for the knee.
	tight bool
	// busier is set once throughput has been above its usual level.
	busier bool
	// climbing is set while each higher limit brings more throughput.
	climbing bool
	// failing is set while nearly all requests time out.
	failing bool
	// usual is a concurrency that met no queue before the limit was imposed.
	usual float64
	// target is the slowdown to aim for.
	target float64
	// before is the window that a trial is compared with, and kept the limit to
	// which a failed trial returns.
	before figures
	kept   int
	// goal is the throughput to win back, after a lower limit has cost some.
	goal float64
	// rest is the number of windows until the next probe, and probes the number
	// that have changed nothing.
	rest, probes int
}

// impose returns the first limit. Needed is the concurrency that keeps up the
// throughput if the late requests have met no queue, and the work has simply
// become that much slower.
func impose(needed, usual float64, why string) limiter {
	return limiter{usual: usual, target: maxStep}.settle(math.Ceil(needed+math.Sqrt(needed)), why)
}

// relax returns to a cautious limit when the overload is over.
func (l limiter) relax() limiter {
	return impose(float64(l.limit)*probe, l.usual, "nothing is being lost")
}

// fail answers timeouts. Either the limit is far too high, or the dependency is
// down. There is little throughput to lose.
func (l limiter) fail() limiter {
	l.tight, l.failing, l.target, l.rest = true, true, headroom, firstRest
	return l.settle(min(float64(l.limit)/maxStep, headroom*l.usual), "requests time out")
}

// recover ends a failure at the first answer. If the limit that used to be safe
// fails again, the next recovery asks for less.
func (l limiter) recover() limiter {
	limit := max(float64(l.limit), math.Ceil(probe*l.usual))
	l.failing, l.usual = false, l.usual/maxStep
	return l.settle(limit, "requests are answered again")
}

// step returns the limiter's next state, given the present window. It reports
// whether the window is used up; if not, it is to grow and be shown again.
func (l limiter) step(f figures) (next limiter, used bool) {
	switch {
	case l.state == Raising && f.timedOut > l.before.timedOut+1-failing:
		l.target = min(l.target, l.before.slowdown)
		return l.back(float64(l.kept), "requests timed out under a higher limit"), true
	case f.timedOut > failing:
		return l.fail(), true
	case f.room && f.backlog && l.state != Lowering:
		l.target = max(l.target, headroom*f.slowdown)
		return l.settle(float64(l.limit)*probe, "answers overtake each other, so there is room"), true
	case f.queue && l.tight && f.whole:
		limit := max(probe*f.parallel, f.crowd/maxStep)
		l.target = f.slowdown * limit / f.crowd
		return l.back(limit, "answers keep their order, so there is a queue"), true
	case l.state == Cautious:
		return l.follow(f)
	case !f.whole:
		return l, false
	case l.state == Raising:
		return l.afterRaising(f)
	case l.state == Lowering:
		return l.afterLowering(f)
	default:
		return l.hold(f)
	}
}

// follow lets a cautious limit grow with throughput. If requests wait all the
// same, a higher one is tried: now and then, and at once if the work is slower
// than at the last trial.
func (l limiter) follow(f figures) (limiter, bool) {
	limit, doubt := float64(l.limit), 1+tolerance+chance*f.noise
	slower := l.before.throughput() / f.throughput()
	if f.whole && f.throughput()/doubt > l.usual {
		l.usual, l.busier = f.throughput()/doubt, true
	}
	switch {
	case f.demand == losses:
		return l.tighten(f), true
	case f.throughput()*l.target > limit*doubt && maxStep*f.ended >= l.limit && !f.queue:
		return l.settle(f.throughput()*l.target, "throughput has risen"), true
	case !f.whole || (f.noise > tolerance && !f.precise()):
		return l, false
	case slower > doubt && !f.queue && !l.busier && f.throughput() < l.usual && f.crowd < l.before.crowd*maxStep:
		return l.try(f, limit*maxStep, "the work has become slower"), true
	case f.backlog && l.rest <= 0 && !f.queue:
		return l.try(f, limit*probe, "requests are waiting"), true
	case f.demand == longQueue:
		return l.tighten(f), true
	default:
		if !f.precise() {
			return l, false
		}
		if l.rest--; !(slower > 1) {
			l.before = f
		}
		return l, true
	}
}

// tighten goes straight to the highest of the estimates of the knee. Each can be
// too low, and none is often too high.
func (l limiter) tighten(f figures) limiter {
	l.tight, l.target, l.rest, l.probes = true, headroom, firstRest, 0
	why := fmt.Sprintf("demand outruns the limit, at %.1f times the baseline latency", f.slowdown)
	switch wanted := max(l.wanted(f)*(1+min(f.noise, tolerance))/(1-f.timedOut), headroom*l.usual); {
	case wanted*(1+tolerance) > f.crowd:
		return l.settle(float64(l.limit), why)
	case f.timedOut > 1-failing: // the window is no use for a comparison
		return l.settle(wanted, why)
	default:
		return l.try(f, wanted, why)
	}
}

// wanted is the limit that would bring the slowdown to its target.
func (l limiter) wanted(f figures) float64 {
	return math.Ceil(max(f.throughput()*l.target, headroom*f.parallel))
}

// hold stays at the limit, unless the slowdown is off target or a probe is due.
func (l limiter) hold(f figures) (limiter, bool) {
	limit, wanted, doubt := float64(l.limit), l.wanted(f), 1+chance*f.noise
	switch {
	case f.demand > absorbed && wanted*(doubt+tolerance) < f.crowd:
		return l.try(f, max(wanted*(1+f.noise), f.crowd/maxStep), fmt.Sprintf("latency is %.1f times the baseline", f.slowdown)), true
	case f.backlog && f.slowdown*doubt*headroom < l.target*(1+tolerance/2) && (l.probes == 0 || l.rest <= 0 || f.slowdown < headroom):
		return l.try(f, max(limit*probe, min(wanted, limit*maxStep)), "requests wait, and meet no queue behind the handler"), true
	case !f.precise():
		return l, false
	case l.rest > 0 || !f.backlog || f.demand == absorbed:
		l.rest--
		return l, true
	case l.probes%2 == 1 && f.demand == losses && limit/probe >= max(f.parallel, minLimit):
		return l.try(f, limit/probe, "a lower limit may do"), true
	default:
		return l.try(f, limit*probe, "a higher limit may do more"), true
	}
}

// compare reports whether throughput rose with the crowd, and whether that is
// beyond doubt either way. A rise that is far less than proportional, as of a
// group commit, is still a gain.
func compare(low, high figures) (gained, sure bool) {
	gain := math.Log(high.throughput()/low.throughput()) - worthwhile
	doubt := chance * math.Hypot(low.noise, high.noise)
	return gain > doubt, math.Abs(gain) > doubt
}

func (l limiter) afterRaising(f figures) (limiter, bool) {
	gained, sure := compare(l.before, f)
	// While nothing is lost, the old throughput is no reason to keep requests waiting.
	room := f.backlog && f.demand < losses
	switch {
	case l.goal > 0 && f.throughput()*(1+worthwhile+f.noise) >= l.goal && !room:
		return l.back(float64(l.limit), "throughput is back"), true
	case gained:
		l.target, l.probes, l.rest = max(l.target, headroom*l.before.slowdown), 0, 0
		if !f.backlog {
			l.before = f
			return l.settle(float64(l.limit), "the limit is above the demand"), true
		}
		factor := probe
		if f.slowdown < l.before.slowdown*(1+tolerance) || !l.tight {
			factor = maxStep
		}
		next := l.try(f, float64(l.limit)*factor, "throughput rose with the limit")
		next.climbing, next.goal = true, l.goal
		return next, true
	case !sure && !f.precise() && f.backlog:
		return l, false
	case l.tight:
		l.kept = min(max(l.kept, int(l.wanted(f))), l.limit)
		l.target = min(l.target, max(float64(l.kept)/f.throughput(), l.before.slowdown))
	}
	return l.back(float64(l.kept), "throughput did not rise with the limit"), true
}

func (l limiter) afterLowering(f figures) (limiter, bool) {
	switch lost, _ := compare(f, l.before); {
	case lost:
		// The lower trial met no queue, so its slowdown is the work's own.
		l.target = headroom * f.slowdown
		knee := min(math.Ceil(l.before.throughput()*l.target), max(l.before.crowd, f.crowd*probe))
		next := l.try(f, max(knee, float64(l.limit+1)), "throughput fell with the limit")
		next.goal = l.before.throughput()
		return next, true
	case !f.precise():
		if next, used := l.hold(f); used && next.state == Lowering {
			next.before, next.kept = l.before, l.kept // small steps would each hide their loss
			return next, true
		}
		return l, false
	default:
		l.target = min(l.target, max(f.slowdown, headroom))
		return l.settle(float64(l.limit), "throughput did not fall with the limit").hold(f)
	}
}

// back ends a trial that gained nothing, and puts off the next probe for twice as long each time.
func (l limiter) back(limit float64, why string) limiter {
	l.rest = firstRest << min(l.probes+1, maxDoublings)
	l.probes++
	return l.settle(limit, why)
}

func (l limiter) try(from figures, limit float64, why string) limiter {
	l.before, l.kept = from, l.limit
	if l = l.settle(limit, why); l.limit > l.kept {
		l.state = Raising
	} else {
		l.state = Lowering
	}
	return l
}

func (l limiter) settle(limit float64, why string) limiter {
	if l.state, l.climbing, l.goal = Cautious, false, 0; l.tight {
		l.state = Holding
	}
	l.limit, l.why = int(min(max(math.Round(limit), minLimit), maxLimit)), why
	return l
}
