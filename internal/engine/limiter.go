package engine

import (
	"cmp"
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
// fills the bottleneck. That is the throughput times the latency without a queue,
// which is the baseline unless the work has become slower. Trials (trial.go) find
// out by how much it has, so a wrong baseline costs one trial.
type limiter struct {
	state State
	limit int
	why   string

	// tight is set once losses have started the search for the knee, and failing
	// while nearly all requests time out.
	tight, failing bool
	belief
	// proven says that a trial has shown how much slower the work is.
	proven bool
	// least is the lowest slowdown since the trouble began, or 0.
	least float64

	// before is the window that the next is compared with, and kept the limit to
	// which a failed trial returns.
	before figures
	kept   int
	// goal is the throughput to win back, after a lower limit has cost some.
	goal float64
	// steep is set while throughput rises in proportion to the limit.
	steep bool
	schedule
}

// belief is what is thought of the limited routes' work.
type belief struct {
	// usual is the throughput before the trouble began.
	usual float64
	// slower is how many times slower the work has become. The answers that met no
	// crowd are few, so atMost is the highest figure that they leave open.
	slower, atMost float64
}

// schedule says when the next probe is due.
type schedule struct {
	rest     int  // windows until then
	failures int  // trials in a row that have changed nothing
	down     bool // it tries a lower limit
}

// putOff follows a trial that has changed nothing. The next goes the other way,
// after twice as long a rest.
func (s schedule) putOff() schedule {
	return schedule{rest: firstRest << min(s.failures+1, maxDoublings), failures: s.failures + 1, down: !s.down}
}

// impose returns the first limit. It keeps up the usual throughput although the
// work has become slower, and is at least the given crowd.
func impose(b belief, crowd float64, why string) limiter {
	needed := max(headroom*b.usual*b.slower, crowd)
	return limiter{belief: b}.settle(math.Ceil(needed+math.Sqrt(needed)), why)
}

// relax returns to a cautious limit when the overload is over.
func (l limiter) relax() limiter {
	return limiter{belief: l.belief}.settle(l.safe()*maxStep, "nothing is being lost")
}

// fail answers timeouts. Either the limit is far too high, or the dependency is
// down. There is little throughput to lose.
func (l limiter) fail() limiter {
	l.tight, l.failing, l.slower, l.before = true, true, 1, figures{}
	return l.settle(min(float64(l.limit)/maxStep, headroom*l.usual), "requests time out")
}

// recover ends a failure at the first answer.
func (l limiter) recover() limiter {
	l.failing, l.rest = false, 0
	return l.settle(max(float64(l.limit), math.Ceil(maxStep*l.usual)), "requests are answered again")
}

// untried reports whether the limit rests on the first evidence alone.
func (l limiter) untried() bool { return l.state == Cautious && l.failures == 0 && !l.proven }

// step returns the limiter's next state, given the present window. It reports
// whether the window is used up; if not, it is to grow and be shown again.
func (l limiter) step(f figures) (next limiter, used bool) {
	if f.timedOut <= failing {
		l.least = max(min(cmp.Or(l.least, math.Inf(1)), f.slowdown()*(1+f.noise)), 1)
	}
	if next, used = l.search(f); used {
		next = l.giveWay(next, f)
	}
	return next, used
}

// search is the step of a process that has the bottleneck to itself.
func (l limiter) search(f figures) (next limiter, used bool) {
	half := maxStep*f.ended >= l.limit // is enough for a cautious limit to rise
	switch {
	case l.state == Raising && !f.slack && overshot(l.before, f):
		l.slower = min(l.slower, l.before.slowdown()/headroom)
		return l.back(float64(l.kept), "requests timed out under a higher limit"), true
	case f.timedOut > failing && f.throughput*maxStep < l.usual:
		return l.fail(), true
	case l.untried() && half && f.binding && f.backlog && l.slower > probe && f.slowdown()*(1+f.noise) < l.slower*headroom:
		l.before = f // the crowd is no slower than work that met none, which is all that a trial could show
		return l.prove(max(l.slower, f.slowdown()/(1+f.noise))).climb(f, true), true
	case !l.tight && l.state != Lowering && f.demand == losses && l.blameless(f):
		return l.tighten(f), true
	case l.state == Cautious && half && l.wanted(f) > float64(l.limit)*(1+tolerance+(1+chance)*f.noise):
		return l.settle(l.wanted(f)/(1+chance*f.noise), "throughput has risen"), true
	case l.state == Raising && (f.whole || (half && !l.tight && compare(l.before, f).surely())):
		return l.afterRaising(f)
	case !f.whole:
		return l, false
	case l.state == Lowering:
		return l.afterLowering(f)
	default:
		return l.hold(f)
	}
}

// blameless reports whether losses are the server's doing, and not a cautious limit's.
// There must be a sign of a queue behind the handler, which a trial has confirmed
// or which is too plain to need one.
func (l limiter) blameless(f figures) bool {
	queued := !f.slack && !l.steep && f.slowdown() > l.slower*(1+tolerance)
	return queued && (l.failures > 0 || f.slowdown() > headroom*l.atMost)
}

// tighten tries the estimate of the knee. One far below the usual crowd rests on a
// wrong belief, and calls for a small step unless there is nothing to lose.
func (l limiter) tighten(f figures) limiter {
	l.tight, l.schedule = true, schedule{rest: firstRest}
	l = l.full(f)
	why := fmt.Sprintf("demand outruns the limit, at %.1f times the baseline latency", f.slowdown())
	wanted := max(l.wanted(f)/(1-f.timedOut), l.floor(f))
	if l.slower*f.throughput*maxStep < l.usual && f.timedOut <= 1-failing {
		wanted = max(wanted, f.crowd/maxStep)
	}
	if wanted*(1+tolerance) > f.crowd {
		return l.settle(float64(l.limit), why)
	}
	return l.try(f, min(wanted, float64(l.limit)), why)
}

// full takes note that the bottleneck is full. Unless a trial has shown otherwise,
// the work is no slower if throughput is above the usual.
func (l limiter) full(f figures) limiter {
	if !l.proven && f.throughput > l.usual {
		l.slower = 1
	}
	return l
}

// margin is how far above the knee the limit is kept.
func (l limiter) margin() float64 {
	if l.tight {
		return headroom
	}
	return maxStep
}

// wanted is the limit that keeps up the throughput, if the work is as believed.
// A belief that no trial has shown is trusted only for the usual throughput.
func (l limiter) wanted(f figures) float64 {
	knee := l.slower * f.throughput
	if !l.proven {
		knee = min(knee, max(l.slower*headroom*l.usual, f.throughput))
	}
	return math.Round(l.margin() * knee * (1 + f.noise))
}

// floor is a limit that is unlikely to be too low. If throughput has fallen, the
// work has probably become slower, and the bottleneck is no narrower than it was.
func (l limiter) floor(f figures) float64 {
	return math.Ceil(headroom * l.usual * min(l.usual/f.throughput, probe))
}

// hold stays at the limit, unless throughput suggests another or a probe is due.
// A cautious limit looks up first.
func (l limiter) hold(f figures) (limiter, bool) {
	if f.slack || !l.tight && !f.binding {
		l.rest--
		return l, true
	}
	precise := f.precise()
	switch c := compare(f, l.before); {
	case math.Abs(c.step) < tolerance && math.Abs(c.gain) < tolerance+c.doubt:
		f = f.with(l.before)
	case l.tight && c.gain > 0 && c.low <= c.high+1-failing:
		// A fall has to show twice. Any limit would pass a trial against a window that was low by chance.
		if l.before = f; math.Abs(c.step) < tolerance {
			l.schedule = schedule{} // earlier trials may be out of date
		}
		return l, true
	}
	limit, due := float64(l.limit), f.backlog && l.rest <= 0
	wanted := max(l.wanted(f), min(l.floor(f), limit)*(1-f.timedOut))
	switch {
	case !l.tight && due && !l.down && (f.noise <= tolerance || f.throughput < l.usual*(1+f.noise)):
		return l.try(f, max(limit*f.step(), min(wanted, limit*maxStep)), "requests are waiting"), true
	case f.demand > absorbed && (l.tight || l.failures > 0) && wanted*(1+f.noise+tolerance) < min(f.crowd, limit):
		return l.try(f, min(max(wanted, f.crowd/maxStep), limit), fmt.Sprintf("latency is %.1f times the baseline", f.slowdown())), true
	case !precise:
		return l, false
	case due && (f.demand > absorbed || !l.tight):
		return l.probe(f), true
	}
	l.rest, l.before = l.rest-1, f
	return l, true
}

// probe starts a trial that nothing calls for, in case the beliefs are wrong.
func (l limiter) probe(f figures) limiter {
	limit, least := float64(l.limit), max(f.throughput/headroom, l.usual, minLimit)*l.margin()/headroom
	switch {
	case l.down && f.demand > absorbed && limit/f.step() >= least:
		return l.try(f, limit/f.step(), "a lower limit may do")
	case f.pressed() && f.throughput > l.usual:
		l.failures, l.down, l.before = l.failures+1, !l.down, f
		return l
	default:
		return l.try(f, max(limit, f.crowd)*f.step(), "a higher limit may do more")
	}
}

// settle sets the limit, and ends any trial.
func (l limiter) settle(limit float64, why string) limiter {
	if l.state, l.goal, l.steep = Cautious, 0, false; l.tight {
		l.state = Holding
	}
	l.limit, l.why = int(min(max(math.Round(limit), minLimit), maxLimit)), why
	return l
}
