package engine

import "time"

// This file passes the end of a request to the evidence, the baseline and the window.

// learn takes the evidence from a request that has ended or has responded.
func (e *Engine) learn(now time.Time, r *Request, outcome Outcome) {
	if r.route == nil || (r.phase != Running && r.phase != Silent) {
		return
	}
	e.checkLag(now)
	held := max(now.Sub(r.started), 0)
	if r.learnt {
		rest := max(held-r.beforePause, 0)
		r.route.busy += rest * time.Duration(r.weight)
		r.group.tenants.add(r.tenant, float32(rest.Seconds()))
		return
	}
	e.pacer.end(r.route, int(r.weight))
	r.route.busy += held * time.Duration(r.weight)
	r.group.tenants.add(r.tenant, float32(r.route.withoutWait(held).Seconds())-r.charged[slots])
	held = r.ownLatency(held)
	switch base := &r.route.baseline; {
	case outcome == Succeeded, outcome == Declined && held >= base.mean/2:
		r.group.answered(now, r, held, e.enforcing())
	case outcome == Abandoned, outcome == Failed && base.late(held):
		e.lose(now, r)
	default:
		r.group.credit(r, min(held.Seconds(), base.work()))
	}
}

// lose records, once, that a request's work came too late for its caller. A
// subscriber who leaves a silent stream has lost nothing.
func (e *Engine) lose(now time.Time, r *Request) {
	if r.lost || r.learnt || r.phase != Running {
		return
	}
	r.lost = true
	if r.Waited >= now.Sub(r.started)/2 && r.Waited > 0 {
		r.lane.queue.Lose()
	}
	if r.group.load.heldUp.mostly() {
		r.group.credit(r, r.route.baseline.work())
	} else {
		r.group.timedOut(now, r, e.enforcing())
	}
}

// answered learns from a request that was answered in time.
func (g *Group) answered(now time.Time, r *Request, latency time.Duration, enforcing bool) {
	route := r.route
	route.hangUps.answered(latency + r.Waited)
	g.load.answered += float64(r.weight)
	if route.limited || g.limiter.state == Open {
		g.latency += (latency - g.latency) / time.Duration(min(route.baseline.samples+1, latencySamples))
	}
	if route.answer(now, r, latency); route.limited {
		g.noteDelay(r, latency)
	}
	g.teach(r, latency, g.hear(now, r, latency))
	if g.credit(r, route.baseline.work()); !route.limited {
		return
	}
	if g.lastAnswer, g.passes = now, 0; g.limiter.failing {
		g.set(g.limiter.recover())
	} else if g.counts(now, r) {
		g.window.addAnswer(r, latency)
		g.conclude(now, enforcing)
	}
}

// timedOut learns from a request whose caller gave up while it ran. That says
// nothing of the handler if the caller was less patient than the route is slow,
// or had spent its patience in the queue.
func (g *Group) timedOut(now time.Time, r *Request, enforcing bool) {
	route, age := r.route, now.Sub(r.started)
	if !r.Due.IsZero() {
		age = min(age, r.Due.Sub(r.started))
	} else {
		route.hangUps.left(now, age+r.Waited)
	}
	usual := moment / 2
	if route.baseline.known() {
		usual = max(min(duration(route.baseline.work()*g.limiter.provenSlower()), route.recent), timerNoise)
	}
	if age >= max(usual, r.Waited) {
		g.hearTimeout(now, r, age)
	}
	switch {
	case !route.limited:
	case age < r.Waited || (r.epoch != g.epoch && g.limiter.state != Cautious):
		r.stale = true
	case age >= usual && g.counts(now, r):
		expects := route.expects(g.crowd) // it would have been in time, had it not waited
		if r.stale = age < expects && age+r.Waited > expects; !r.stale {
			g.window.timeouts++
		}
		g.window.add(r, age)
		g.conclude(now, enforcing)
	}
}
