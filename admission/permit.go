package admission

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

// Permit is the right to run one request. It is a small value that may be
// copied and used from any goroutine, also after Release, when it does nothing.
// The zero Permit does nothing.
type Permit struct {
	record *record
	use    uint64
	waited time.Duration
	cutoff priority.Cohort
}

// record is the state of one request. Records are reused, so that admitting
// allocates nothing.
type record struct {
	// state is the number of the current use, which is even, plus trackedBit.
	// Release moves it on to the next use, and so disarms every copy of the permit.
	state atomic.Uint64
	group *group
	shard *tally
	level uint8

	// The rest serves the tracked path, under the controller's lock.
	request engine.Request
	decided chan struct{} // gets a value when the request leaves the queue
	resumed chan struct{} // is closed when a Resume may return
	next    *record       // in the lock's list of those to wake
}

const (
	trackedBit = 1
	nextUse    = 2
)

// Wake implements [engine.Owner].
func (r *record) Wake() {
	if r.resumed == nil {
		r.group.ctrl.woken.Add(1)
		r.group.ctrl.mu.wakeOnUnlock(r)
		return
	}
	close(r.resumed)
	r.resumed = nil
}

// Release ends the request and lets the next one in. Only the first call counts.
func (p Permit) Release(outcome Outcome) {
	r := p.record
	if r == nil {
		return
	}
	outcome = min(outcome, Abandoned)
	g := r.group
	if r.state.CompareAndSwap(p.use, p.use+nextUse) {
		r.shard.finished[r.level][outcome].Add(1)
		g.records.Put(r)
		return
	}
	if r.state.Load() != p.use|trackedBit {
		return
	}
	c, now := g.ctrl, time.Now()
	c.mu.Lock()
	first := r.state.CompareAndSwap(p.use|trackedBit, p.use+nextUse)
	if first {
		g.tracked.finished[r.level][outcome].Add(1)
		c.engine.Finish(now, &r.request, engine.Outcome(outcome))
		g.syncLocked()
	}
	c.mu.Unlock()
	if first {
		g.records.Put(r)
	}
}

// Waited returns how long the request waited in the queue.
func (p Permit) Waited() time.Duration { return p.waited }

// Cutoff returns the lowest cohort that requests like this one needed when it
// arrived, for a transport to pass to the caller. It is 1 if they are limited but
// no cohort is cut off, and 0 if they are not limited.
func (p Permit) Cutoff() priority.Cohort {
	// The requests that began a flood may be the only ones to be answered for a while.
	if p.cutoff == 0 && p.record != nil && p.record.group.ctrl.pacing.Load() {
		return 1
	}
	return p.cutoff
}

// HeldUp says, before Release, how long the request has waited for dependencies
// that were limiting their own load. Their queues then do not count as a reason
// for a limit here.
func (p Permit) HeldUp(d time.Duration) {
	r := p.record
	if r == nil || r.state.Load() != p.use|trackedBit {
		return
	}
	c := r.group.ctrl
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.state.Load() == p.use|trackedBit {
		r.request.HeldUp = max(d, 0)
	}
}

// Detach gives up the slot for good: the request goes on as an open stream and
// leaves no latency sample. Release is still owed.
func (p Permit) Detach() { p.move(engine.Streaming, false) }

// Responded is Detach for a stream that has sent its first message. The time
// until now counts as the request's latency.
func (p Permit) Responded() { p.move(engine.Streaming, true) }

// Idle is for a stream that has sent nothing for a while, and may be a
// subscription with no event yet. It stops counting against
// [Config.MaxConcurrency], and its caller's leaving is no sign of overload.
func (p Permit) Idle() { p.move(engine.Silent, false) }

// Pause gives up the slot while the request waits on a slow client. The pause
// is left out of its latency.
func (p Permit) Pause() { p.move(engine.Pausing, false) }

// Resume takes a slot again after Pause. Under [Config.MaxConcurrency] it waits
// for one, ahead of all new requests. It never waits for the adaptive limit.
func (p Permit) Resume() {
	if resumed := p.move(engine.Running, false); resumed != nil {
		<-resumed
	}
}

// move returns a channel to wait on if the request has to wait for the phase.
func (p Permit) move(to engine.Phase, responded bool) (resumed chan struct{}) {
	r := p.record
	if r == nil {
		return nil
	}
	g, now := r.group, time.Now()
	c := g.ctrl
	c.mu.Lock()
	defer c.mu.Unlock()
	if to != engine.Running && r.state.CompareAndSwap(p.use, p.use|trackedBit) {
		g.adopted++
		c.engine.Adopt(g.state, &r.request)
	}
	switch {
	case r.state.Load() != p.use|trackedBit:
		return nil
	case responded:
		c.engine.Respond(now, &r.request)
		g.syncLocked()
	case c.engine.Move(now, &r.request, to) == engine.Resuming && r.resumed == nil:
		r.resumed = make(chan struct{})
	}
	return r.resumed
}

// permitContext holds its permit in place, which saves an allocation.
type permitContext struct {
	context.Context
	permit Permit
}

func (c *permitContext) Value(key any) any {
	if key == (wire.PermitKey{}) {
		return &c.permit
	}
	return c.Context.Value(key)
}

// NewContext returns a copy of ctx that carries the permit, for [Detach] and
// [Stopping]. The contexts that the middleware gives to handlers carry theirs.
func NewContext(ctx context.Context, p Permit) context.Context { return &permitContext{ctx, p} }

func fromContext(ctx context.Context) Permit {
	if p, ok := ctx.Value(wire.PermitKey{}).(*Permit); ok {
		return *p
	}
	return Permit{}
}

// Detach gives up the slot of the request that ctx belongs to, if there is one.
// A handler calls it before a long wait that loads nothing, such as a long poll.
func Detach(ctx context.Context) { fromContext(ctx).Detach() }

// Stopping returns [Controller.Stopping] for the request that ctx belongs to,
// or nil, which never delivers, if ctx carries no permit.
func Stopping(ctx context.Context) <-chan struct{} {
	if p := fromContext(ctx); p.record != nil {
		return p.record.group.ctrl.Stopping()
	}
	return nil
}
