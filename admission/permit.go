package admission

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/gate"
	"github.com/headgate-go/headgate/internal/limit"
	"github.com/headgate-go/headgate/internal/pacer"
	"github.com/headgate-go/headgate/internal/wire"
)

// Permit is the right to run one request. It is a small value that may be
// copied and used from any goroutine, also after Release, when it does nothing.
// The zero Permit does nothing.
type Permit struct {
	slot   *slot
	use    uint64
	waited time.Duration
}

// slot is the record of one request. Slots are reused, so that admitting
// allocates nothing.
type slot struct {
	// state is the number of the current use, which is even, plus trackedBit.
	// Release moves it on to the next use, and so disarms every copy of the permit.
	state atomic.Uint64
	group *group
	shard *tally
	level uint8

	// The rest serves the tracked path, under the controller's lock.
	hold    hold
	granted bool   // the answer to a waiter; if not,
	reason  Reason // this is why
	epoch   uint32
	ration  *pacer.Ration // if it started in a paced round
	request gate.Request[*slot]
	answer  chan struct{}
}

const (
	trackedBit = 1
	nextUse    = 2
)

// hold says what a tracked request holds.
type hold uint8

const (
	running  hold = iota // a slot
	paused               // nothing, for now
	detached             // nothing, for good
)

// Release ends the request and lets the next one in. Only the first call counts.
func (p Permit) Release(outcome Outcome) {
	s := p.slot
	if s == nil {
		return
	}
	outcome = min(outcome, Abandoned)
	g := s.group
	if !s.state.CompareAndSwap(p.use, p.use+nextUse) {
		p.releaseTracked(outcome)
		return
	}
	s.shard.finished[s.level][outcome].Add(1)
	g.slots.Put(s)
	if g.counted.Load() {
		c, now := g.ctrl, time.Now()
		c.mu.Lock()
		g.recountLocked(now)
		c.dispatchLocked(now)
		c.mu.Unlock()
	}
}

var ends = [OutcomeCount]limit.End{
	Succeeded: limit.Done, Declined: limit.Declined, Failed: limit.Failed, Abandoned: limit.Abandoned,
}

func (p Permit) releaseTracked(outcome Outcome) {
	s := p.slot
	if s.state.Load() != p.use|trackedBit {
		return
	}
	g, now := s.group, time.Now()
	g.ctrl.mu.Lock()
	if !s.state.CompareAndSwap(p.use|trackedBit, p.use+nextUse) {
		g.ctrl.mu.Unlock()
		return
	}
	g.tracked.finished[s.level][outcome].Add(1)
	s.endLocked(now, ends[outcome])
	g.ctrl.mu.Unlock()
	g.slots.Put(s)
}

// endLocked gives up all that a tracked request holds.
func (s *slot) endLocked(now time.Time, end limit.End) {
	if s.ration != nil {
		s.ration.End(s.epoch)
		s.ration = nil
	}
	s.vacateLocked(now, end)
	s.group.streams--
	s.group.ctrl.dispatchLocked(now)
}

// vacateLocked gives up the slot, if one is held, and counts a stream instead.
func (s *slot) vacateLocked(now time.Time, end limit.End) {
	if s.hold == running {
		s.group.gate.Finish(now, &s.request, end)
		s.group.streams++
	}
}

// Detach gives up the slot for good: the request goes on as an open stream and
// leaves no latency sample. Release is still owed.
func (p Permit) Detach() { p.change(detached) }

// Responded is Detach for a stream that has sent its first message. The time
// until now counts as the request's latency.
func (p Permit) Responded() { p.change(detached) }

// Idle is for a stream that has sent nothing for a while, and may be a
// subscription with no event yet. It stops counting against
// [Config.MaxConcurrency].
func (p Permit) Idle() { p.change(detached) }

// Waited returns how long the request waited in the queue.
func (p Permit) Waited() time.Duration { return p.waited }

// Pause gives up the slot while the request waits on a slow client. The
// request then leaves no latency sample.
func (p Permit) Pause() { p.change(paused) }

// Resume takes a slot again after Pause. It does not wait for one, even above
// the ceiling; later requests wait instead.
func (p Permit) Resume() { p.change(running) }

func (p Permit) change(to hold) {
	s := p.slot
	if s == nil {
		return
	}
	g, now := s.group, time.Now()
	g.ctrl.mu.Lock()
	defer g.ctrl.mu.Unlock()
	switch {
	case to != running && s.state.CompareAndSwap(p.use, p.use|trackedBit):
		g.gate.Classify(&s.request, gate.Class{})
		g.adopted++
		g.streams++
		if g.counted.Load() {
			g.recountLocked(now)
		}
	case s.state.Load() != p.use|trackedBit, s.hold == detached:
		return
	case to == paused:
		s.vacateLocked(now, limit.Paused)
	case to == detached:
		s.vacateLocked(now, limit.Withdrawn)
	case s.hold == paused:
		g.gate.Resume(now, &s.request)
		g.streams--
	default:
		return
	}
	s.hold = to
	g.ctrl.dispatchLocked(now)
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
	if p := fromContext(ctx); p.slot != nil {
		return p.slot.group.ctrl.Stopping()
	}
	return nil
}
