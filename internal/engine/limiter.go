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
// fills the bottleneck. That is the throughput times the latency without a queue,
// which is the baseline unless the work has become slower. Trials (trial.go) find
// out by how much it has, so a wrong baseline costs one trial.
type limiter struct {
	state State
	limit int
	why   string

	// tight is set once losses have started the search for the knee.
	tight bool
	// failing is set while nearly all requests time out, and recoveries counts its ends.
	failing    bool
	recoveries int
	// usual is the throughput before the trouble began.
	usual float64
	// slower is how many times slower the work is believed to have become, and
	// proven says that a trial has shown it.
	slower float64
	proven bool

	// before is the window that the next is compared with, and kept the limit to
	// which a failed trial returns.
	before figures
	kept   int
	// goal is the throughput to win back, after a lower limit has cost some.
	goal float64
	// steep is set while throughput rises in proportion to the limit.
	steep bool
	// rest is the number of windows until the next probe, and probes the number
	// that have changed nothing. Even ones go up, and odd ones down.
	rest, probes int
}

// impose returns the first limit. It keeps up the usual throughput although the
// work has become slower, and is at least the given crowd.
func impose(usual, slower, crowd float64, why string) limiter {
	needed := max(headroom*usual*slower, crowd)
	return limiter{usual: usual, slower: slower}.settle(math.Ceil(needed+math.Sqrt(needed)), why)
}

// relax returns to a cautious limit when the overload is over.
func (l limiter) relax() limiter {
	return limiter{usual: l.usual, slower: l.slower}.settle(l.safe()*maxStep, "nothing is being lost")
}

// fail answers timeouts. Either the limit is far too high, or the dependency is
// down. There is little throughput to lose.
func (l limiter) fail() limiter {
	l.tight, l.failing, l.slower, l.before = true, true, 1, figures{}
	return l.settle(min(float64(l.limit)/maxStep, headroom*l.usual), "requests time out")
}

// recover ends a failure at the first answer. If the limit that used to be safe
// fails again, the next recovery asks for half as much.
func (l limiter) recover() limiter {
	limit := max(float64(l.limit), math.Ceil(math.Ldexp(maxStep*l.usual, -l.recoveries)))
	l.failing, l.recoveries, l.rest = false, l.recoveries+1, 0
	return l.settle(limit, "requests are answered again")
}

// step returns the limiter's next state, given the present window. It reports
// whether the window is used up; if not, it is to grow and be shown again.
func (l limiter) step(f figures) (next limiter, used bool) {
	half := maxStep*f.ended >= l.limit // is enough for a cautious limit to rise
	switch {
	case l.state == Raising && f.timedOut > l.before.timedOut+1-failing && (f.timedOut > failing || compare(l.before, f).gain <= 0):
		if l.slower = min(l.slower, l.before.slowdown()/headroom); l.goal > 0 {
			l.kept = l.halfway() // that one was too low
		}
		return l.back(float64(l.kept), "requests timed out under a higher limit"), true
	case f.timedOut > failing:
		return l.fail(), true
	case !l.tight && f.demand == losses && l.blameless(f):
		return l.tighten(f), true
	case l.state == Cautious && half && l.outgrown(f):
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

// blameless reports whether losses are the server's doing, and not a cautious limit's:
// trials have shown how slow the work is, there is simply more of the same work, or most requests run out of
// time behind the handler.
func (l limiter) blameless(f figures) bool {
	failed := l.probes > 0 || (l.state == Raising && maxStep*f.ended >= l.limit && compare(l.before, f).gain < 0)
	busier := l.slower < probe && f.throughput > l.usual*(1+f.noise)
	return !l.steep && (failed || l.proven || busier || f.pressed || 2*f.timedOut > 1)
}

// outgrown reports whether throughput calls for a higher limit. If a trial is due
// and would go further, that is left to the trial.
func (l limiter) outgrown(f figures) bool {
	step := 1 + tolerance + (1+chance)*f.noise
	if f.binding && f.backlog && l.rest <= 0 {
		step = max(step, probe)
	}
	return l.wanted(f) > step*float64(l.limit)
}

// tighten goes straight to the estimate of the knee.
func (l limiter) tighten(f figures) limiter {
	clean := f.timedOut <= 1-failing
	if clean && l.before.ended > 0 && l.before.noise < f.noise {
		f = l.before
	}
	l.tight, l.rest, l.probes = true, firstRest, 0
	l = l.full(f)
	why := fmt.Sprintf("demand outruns the limit, at %.1f times the baseline latency", f.slowdown())
	switch wanted := max(l.wanted(f)/(1-f.timedOut), l.floor(f)); {
	case wanted*(1+tolerance) > f.crowd:
		return l.settle(float64(l.limit), why)
	case clean:
		return l.try(f, min(wanted, float64(l.limit)), why)
	default:
		return l.settle(min(wanted, float64(l.limit)), why)
	}
}

// full takes note that the bottleneck is full. Unless a trial has shown otherwise,
// the work is no slower if throughput is above the usual, and if it is below, the
// bottleneck was usually half full.
func (l limiter) full(f figures) limiter {
	switch {
	case l.proven:
	case f.throughput > l.usual:
		l.slower = 1
	default:
		l.slower = min(l.slower, maxStep*l.usual/f.throughput)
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
func (l limiter) hold(f figures) (limiter, bool) {
	if !l.tight && !f.binding { // it has measured the demand, and not the server
		l.rest--
		return l, true
	}
	used := f.precise()
	if math.Abs(math.Log(f.crowd/l.before.crowd)) < tolerance {
		switch fall := compare(f, l.before); {
		case math.Abs(fall.gain) < tolerance+fall.doubt:
			f = f.with(l.before)
		case fall.gain > 0 && f.timedOut == 0:
			l, used = l.slowed(f), true
		}
	}
	if next, tried := l.suggest(f); tried {
		return next, true
	}
	if !used {
		return l, false
	}
	if l.due(f) && (f.demand > absorbed || !l.tight) {
		return l.probe(f), true
	}
	l.rest, l.before = l.rest-1, f
	return l, true
}

func (l limiter) due(f figures) bool { return f.backlog && l.rest <= 0 }

// slowed takes note that the same crowd does less than it did. The bottleneck is
// probably as wide as before, and a cautious limit assumes that it is not full.
func (l limiter) slowed(f figures) limiter {
	l.slower, l.rest = l.slower*f.slowdown()/l.before.slowdown(), 0
	if !l.tight {
		l.slower, l.probes = f.slowdown(), 0
	}
	return l
}

// suggest starts a trial if the window calls for one. A cautious limit looks up first.
func (l limiter) suggest(f figures) (next limiter, tried bool) {
	limit, wanted := float64(l.limit), l.wanted(f)
	// Going below the floor is likely to cost throughput, so it takes a large prize and a cheap trial.
	if l.probes == 0 || wanted*maxStep > f.crowd || f.noisy() {
		wanted = max(wanted, min(l.floor(f), limit)*(1-f.timedOut))
	}
	higher := min(wanted, limit*maxStep)
	switch {
	case !l.tight && l.due(f) && l.probes%2 == 0 && (f.noise <= tolerance || f.throughput < l.usual*(1+f.noise)):
		return l.try(f, max(limit*f.step(), higher), "requests are waiting"), true
	case f.demand > absorbed && (l.tight || l.probes > 0) && wanted*(1+f.noise+tolerance) < f.crowd:
		return l.try(f, max(wanted, f.crowd/maxStep), fmt.Sprintf("latency is %.1f times the baseline", f.slowdown())), true
	case l.tight && f.backlog && f.slowdown()*(1+chance*f.noise) < l.slower*(1+tolerance/2) && (l.probes == 0 || l.rest <= 0 || f.slowdown() < headroom):
		return l.try(f, max(limit*probe, higher), "requests wait, and meet no queue behind the handler"), true
	}
	return l, false
}

// probe starts a trial that nothing calls for, in case the beliefs are wrong.
func (l limiter) probe(f figures) limiter {
	limit, least := float64(l.limit), max(f.throughput/headroom, l.usual, minLimit)*l.margin()/headroom
	if f.noisy() {
		least = max(least, l.floor(f))
	}
	switch {
	case l.probes%2 == 1 && f.demand > absorbed && limit/f.step() >= least:
		return l.try(f, limit/f.step(), "a lower limit may do")
	case f.pressed:
		l.probes, l.before = l.probes+1, f
		return l
	default:
		return l.try(f, limit*f.step(), "a higher limit may do more")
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
