package engine

import "time"

// This file takes an admitted request through its phases.

// Cancel refuses a request whose caller has left. It may be waiting, or may have
// been started and not have done any work yet.
func (e *Engine) Cancel(now time.Time, r *Request, reason Reason) {
	switch r.phase {
	case Waiting:
		if r.Due.IsZero() {
			r.route.hangUps.left(now, r.entry.Waited(now))
		}
		e.drop(now, r, reason)
	case Running:
		r.lane.queue.Lose()
		e.move(now, r, Done)
		e.refuse(r, reason)
		e.dispatch(now)
	}
}

// Finish ends an admitted request, learns from it, and starts the next.
func (e *Engine) Finish(now time.Time, r *Request, outcome Outcome) {
	if r.route != nil {
		r.route.finished[outcome] += uint64(r.weight)
	}
	if r.phase == Streaming && outcome == Abandoned && r.Waited > now.Sub(r.started) {
		r.lane.queue.Lose() // the queue took most of its caller's patience
	}
	if r.beforePause > 0 && r.phase == Running {
		r.route.notePause(r.beforePause, now.Sub(r.started))
	}
	e.learn(now, r, outcome)
	e.move(now, r, Done)
	e.dispatch(now)
}

// Adopt makes a record for a request that was admitted without the engine, so
// that it can be moved. Nothing is learnt from it.
func (e *Engine) Adopt(g *Group, r *Request) {
	*r = Request{Owner: r.Owner, group: g, phase: Running}
	g.inFlight++
}

// Respond turns a request into an open stream, with the time so far as its latency.
func (e *Engine) Respond(now time.Time, r *Request) {
	e.learn(now, r, Succeeded)
	e.Move(now, r, Streaming)
}

// Move takes an admitted request to Silent, Pausing, Streaming, or from a pause
// back to Running. It returns the phase reached. After Resuming, the owner is
// woken when that phase ends.
func (e *Engine) Move(now time.Time, r *Request, to Phase) Phase {
	paused := r.phase == Pausing || r.phase == Paused
	switch {
	case r.phase == Streaming, to == Silent && r.phase != Running, to == Running && !paused, to == Pausing && (paused || r.phase == Silent):
		return r.phase
	case to == Running && !e.belowCeiling():
		to = Resuming
	case to == Pausing && r.route != nil && r.beforePause == 0:
		// A slow reader would put off the news of an answer that is ready.
		if r.beforePause = max(now.Sub(r.started), 1); r.route.pausesLast > 0.5 {
			e.learn(now, r, Succeeded)
			r.learnt = true
		}
	}
	e.move(now, r, to)
	e.dispatch(now)
	return to
}

// move changes a request's phase, and keeps every count in step with it.
func (e *Engine) move(now time.Time, r *Request, to Phase) {
	from, g := r.phase, r.group
	r.phase = to
	g.inFlight += change(from.holdsSlot(), to.holdsSlot())
	g.streams += change(from.open(), to.open())
	switch change(from == Resuming, to == Resuming) {
	case 1:
		e.resuming = append(e.resuming, r)
	case -1:
		e.stopResuming(r)
	}
	if r.route == nil {
		return
	}
	e.memory.move(r, from, to)
	switch {
	case to == Pausing && from == Running:
		r.paused = now
	case to == Running && !r.paused.IsZero():
		if !from.loads() {
			r.unseen = r.paused.Sub(r.started)
		}
		r.started, r.paused = r.started.Add(now.Sub(r.paused)), time.Time{}
	case to == Running:
		r.started = now
	}
	switch change(from.loads() && !r.hung, to.loads() && !r.hung) {
	case 1:
		g.enter(r)
	case -1:
		g.leave(r)
	}
	e.watch.set(r, to.loads() || (to == Waiting && !r.Due.IsZero()))
}

func change(before, after bool) int {
	switch {
	case before == after:
		return 0
	case after:
		return 1
	}
	return -1
}
