package engine

import "time"

// Tick does what depends on time alone. Call it every [TickEvery], and at once
// after Hurry. If it returns true, wait for a poll of the network, call Polled,
// and tick again at once.
func (e *Engine) Tick(now time.Time) (poll bool) {
	e.checkLag(now)
	e.pacer.beginRound(now, e.pressure.CPUs)
	e.dispatch(now)
	if elapsed := now.Sub(e.lastTick); elapsed >= TickEvery || elapsed < 0 {
		e.lastTick, poll = now, true
		e.scan(now)
		e.reviewLanes(now, elapsed)
		for _, g := range e.groups {
			g.tick(now, elapsed, e.pressure.CPUUse, e.enforcing())
		}
		e.dispatch(now)
		e.report(now)
	}
	return e.pacer.await(now, poll, e.NextTick())
}

// NextTick returns when Tick is due, if it has asked for no poll.
func (e *Engine) NextTick() time.Time { return e.lastTick.Add(TickEvery) }

// Polled ends the round that the last Tick began, unless some of the owners that
// were woken have yet to get a CPU.
func (e *Engine) Polled(now time.Time, behind bool) {
	if e.checkLag(now); !behind || !e.pacer.on {
		e.pacer.endRound(now, e.pressure.CPUs)
	}
	e.pacer.due = now
}

// Rest reports whether the engine needs no more ticks until the next Arrive.
func (e *Engine) Rest(now time.Time) bool {
	if !e.closed && e.settings.Mode != Off {
		e.checkLag(now) // a pause is not idleness
		for _, g := range e.groups {
			if e.pacer.flooded(now) || g.waiting > 0 || g.standing || g.limiter.state != Open {
				e.lastActive = now
			}
		}
		if now.Sub(e.lastActive) < calm {
			return false
		}
	}
	e.pacer = pacer{}
	e.memory.rest()
	for _, g := range e.groups {
		g.load, g.stride, g.batch, g.standing, g.ranked = load{}, 1, 1, false, false
	}
	e.reported.until = time.Time{}
	e.report(now)
	return true
}

// Pressure is what the driver measures of the process.
type Pressure struct {
	// CPUs is GOMAXPROCS. CPUUse is the share of the CPU allowance in use, and
	// CPUShare the share of low-priority requests to refuse for it.
	CPUs             int
	CPUUse, CPUShare float64
}

// SetPressure replaces the measurements.
func (e *Engine) SetPressure(p Pressure) {
	p.CPUs = max(p.CPUs, 1)
	e.pressure = p
}

// checkLag starts pacing if a tick is late, and prepares for the flood after a pause.
func (e *Engine) checkLag(now time.Time) {
	if e.settings.Mode == Off {
		return
	}
	flooded := e.pacer.flooded(now)
	if e.pacer.checkLag(now); !e.pacer.on && e.groups[0].cpuDelay == 0 && !e.groups[0].flooded {
		return
	}
	for _, g := range e.groups {
		if g.cpuDelay, g.flooded = e.pacer.delay(), e.pacer.flooded(now); g.flooded && !flooded {
			g.brace(now, e.pacer.lag)
		}
	}
	if !flooded && e.pacer.flooded(now) {
		for _, r := range e.watch.requests { // the pause is no part of their latency
			if r.phase.loads() {
				r.started = r.started.Add(min(e.pacer.lag, now.Sub(r.started)))
			}
		}
	}
}

// Batch returns how many like requests of the group may share one decision, as one
// request of that weight. Only pacing can do without seeing each of them.
func (e *Engine) Batch(g *Group) int {
	if !e.enforcing() || e.settings.MaxConcurrency > 0 || e.settings.MaxQueue > 0 || g.limiter.state != Open || e.memory.near(e.lastTick) {
		return 1
	}
	return g.batch
}

// Strained reports whether the group's requests may have to wait or be refused.
func (e *Engine) Strained(g *Group) bool {
	return e.forced != None || g.waiting > 0 || (e.settings.Mode != Off && (g.limiter.state != Open || e.memory.near(e.lastTick))) ||
		(e.settings.Mode == Enforce && (e.closed || !e.pacer.roomy(e.lastActive, e.pressure.CPUs) || e.settings.MaxConcurrency > 0))
}
