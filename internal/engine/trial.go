package engine

import "math"

// A trial changes the limit and compares the throughput before and after. A rise
// that is far less than proportional, as of a group commit, is still a gain.

// comparison holds logarithms of ratios between two windows.
type comparison struct {
	step      float64 // in the crowd
	gain      float64 // in throughput, less what is not worth having
	doubt     float64 // the gain that chance can explain
	low, high float64 // the shares that timed out; no logarithms
}

func compare(low, high figures) comparison {
	return comparison{
		step:  math.Log(high.crowd / low.crowd),
		gain:  math.Log(high.throughput/low.throughput) - worthwhile,
		doubt: chance * math.Hypot(low.noise, high.noise),
		low:   low.timedOut, high: high.timedOut,
	}
}

// steep reports whether throughput rose almost in proportion, so that the larger crowd met no queue.
func (c comparison) steep() bool { return few*(c.gain+worthwhile) > (few-1)*c.step }

func (c comparison) surely() bool { return c.gain > c.doubt }

// overshot reports whether the larger crowd only brought more timeouts.
func overshot(low, high figures) bool {
	return high.lost > low.lost+1-failing && (high.timedOut > failing || compare(low, high).gain <= 0)
}

// verdict reports whether throughput rose with the crowd, and whether the trial
// can end. When the window is as good as it will get, the likelier answer stands.
// A lower limit that does not stop the timeouts gets no benefit of the doubt.
func (c comparison) verdict(f figures) (gained, ended bool) {
	if f.precise() {
		futile := c.low > 1-failing && c.high < c.low+1-failing
		return futile && c.gain > 0 || c.gain > min(c.doubt, max(c.step, math.Log(probe))/2), true
	}
	return c.surely(), math.Abs(c.gain) > c.doubt
}

// try starts a trial.
func (l limiter) try(from figures, limit float64, why string) limiter {
	l.before, l.kept = from, l.limit
	if l = l.settle(limit, why); l.limit > l.kept && float64(l.limit) > from.crowd {
		l.state = Raising
	} else {
		l.state = Lowering
	}
	return l
}

// provenSlower is how many times slower trials have shown the work to be.
func (l limiter) provenSlower() float64 {
	if !l.proven {
		return 1
	}
	return max(l.slower, 1)
}

// safe is the limit to keep if a trial is broken off.
func (l limiter) safe() float64 {
	if l.state == Lowering {
		return float64(max(l.limit, l.kept))
	}
	return float64(l.limit)
}

func (l limiter) halfway() int { return int(math.Sqrt(float64(l.kept) * float64(l.limit))) }

// back ends a trial that gained nothing.
func (l limiter) back(limit float64, why string) limiter {
	l.schedule = l.putOff()
	return l.settle(limit, why)
}

func (l limiter) afterRaising(f figures) (limiter, bool) {
	c := compare(l.before, f)
	gained, ended := c.verdict(f)
	steep := c.steep()
	switch {
	case !steep && l.tight && l.goal > 0 && f.throughput*(1+worthwhile+f.noise) >= l.goal && (f.demand == losses || !f.backlog):
		// A lower limit has just failed, so the next probe goes up soon, and later ones are rare.
		l.before, l.schedule = f, schedule{rest: firstRest, failures: max(l.failures, few)}
		return l.settle(float64(l.limit), "throughput is back"), true
	case gained:
		if c.surely() {
			l = l.prove(max(l.slower, l.before.slowdown()/(1+l.before.noise)))
		}
		return l.climb(f, steep), true
	case f.slack: // there was no more to do; the trial goes on when there is
		return l, true
	case !l.tight && c.gain+c.doubt > c.step && c.step < math.Log(maxStep*probe) && (ended || f.outweighs(l.before)):
		// The noise hides what so small a step does, so the same trial goes further.
		next := l.try(l.before, float64(l.limit)*maxStep, "throughput may rise with the limit")
		next.kept = l.kept
		return next, true
	case !ended && (f.backlog || !l.tight):
		return l, false
	default:
		return l.retreat(f, c), true
	}
}

// prove records the slowdown under a limit that has surely met no queue. It is the work's own.
func (l limiter) prove(slowdown float64) limiter {
	l.slower, l.proven = slowdown, true
	return l
}

// climb follows a gain.
func (l limiter) climb(f figures, steep bool) limiter {
	if l.schedule = (schedule{}); !f.backlog {
		l.before = f
		return l.settle(float64(l.limit), "the limit is above the demand")
	}
	step := probe
	switch {
	case steep && l.steep && !l.tight:
		step = maxStep * maxStep
	case steep || !l.tight:
		step = maxStep
	}
	next := l.try(f, float64(l.limit)*step, "throughput rose with the limit")
	next.goal, next.steep = l.goal, steep
	return next
}

// retreat takes back a higher limit, or half of the step if it may have gained a little.
func (l limiter) retreat(f figures, c comparison) limiter {
	if c.gain > 0 && c.doubt < tolerance {
		l = l.prove(f.slowdown())
		l.kept = l.halfway()
	}
	if c.gain > -c.doubt {
		l.before = l.before.with(f)
	}
	l = l.full(l.before)
	l.before.crowd = float64(l.kept)
	l.slower = max(min(l.slower, l.before.slowdown()/l.margin()), 1)
	next := l.back(min(max(float64(l.kept), l.wanted(l.before)), float64(l.limit)), "throughput did not rise with the limit")
	if !l.tight && float64(next.limit) < f.crowd {
		// The work may have been slowing meanwhile, so the way down is a trial too.
		next.state, next.before, next.kept = Lowering, f, l.limit
	}
	return next
}

func (l limiter) afterLowering(f figures) (limiter, bool) {
	c := compare(f, l.before)
	switch lost, _ := c.verdict(f); {
	case lost, f.outweighs(l.before) && c.gain > c.step/2:
		if c.surely() {
			l = l.prove(f.slowdown())
		}
		if !l.tight {
			l.schedule = schedule{}
		}
		knee := min(math.Ceil(l.margin()*f.slowdown()*l.before.throughput), max(l.before.crowd, f.crowd*probe))
		next := l.try(f, max(knee, float64(l.limit+1)), "throughput fell with the limit")
		next.goal = l.before.throughput
		return next, true
	case !f.precise():
		return l, false
	default:
		l.proven = l.proven && l.wanted(f) < headroom*f.crowd // or the belief has been refuted
		if l.tight {                                          // a wrong step down must soon be found out
			l.schedule = schedule{rest: firstRest, failures: l.failures}
		}
		// What the higher limit did still counts, or small steps could each lose a little.
		l.slower, l.before = max(min(l.slower, f.slowdown()/l.margin()), 1), f.with(l.before)
		return l.full(f).settle(float64(l.limit), "throughput did not fall with the limit").hold(f)
	}
}
