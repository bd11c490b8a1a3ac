package admission

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/headgate-go/headgate/deadline"
	"github.com/headgate-go/headgate/internal/gate"
	"github.com/headgate-go/headgate/priority"
)

// Acquire admits the request, perhaps after a wait, or returns a *[Refusal].
// A nil error means that one Release is owed; any other means that none is.
func (c *Controller) Acquire(ctx context.Context, r Request) (Permit, error) {
	g := c.group(r.Group)
	if rand.Uint32()&g.fastBits.Load() == 0 || (r.Priority < priority.Normal && c.cpuSheds.Load()) || !alive(ctx, &r) {
		return c.admit(ctx, g, &r, r.kind())
	}
	s := g.slots.Get().(*slot)
	s.level = uint8(r.Priority.Index())
	s.shard.admitted[s.level].Add(1)
	if r.Retry {
		s.shard.retries.Add(1)
	}
	return Permit{slot: s, use: s.state.Load()}, nil
}

// Wait is Acquire for queue consumers, whose work is not lost by waiting. It
// blocks until there is room, in order of arrival within a priority and behind
// the Acquire calls of that priority. It is never shed: it fails only when ctx
// ends, the request's deadline passes or the controller is closed.
func (c *Controller) Wait(ctx context.Context, r Request) (Permit, error) {
	return c.admit(ctx, c.group(r.Group), &r, gate.Patient)
}

// Screen refuses a request that Acquire is sure to refuse, so that a transport
// can turn it away before decoding it. It never waits and takes no slot. A
// refusal is final and counted; after a nil error, call Acquire.
func (c *Controller) Screen(ctx context.Context, r Request) error {
	g, now := c.group(r.Group), time.Now()
	reason, dead := death(ctx, now, dueTime(ctx, &r, now))
	c.mu.Lock()
	defer c.mu.Unlock()
	reason, refused := c.barredLocked(reason, dead)
	if !refused {
		cause := g.gate.Screen(now, r.class(r.kind()))
		if cause == gate.None {
			return nil
		}
		reason = reasonFor(cause)
	}
	if r.Retry {
		g.tracked.retries.Add(1)
	}
	c.countRefusalLocked(g, uint8(r.Priority.Index()), reason)
	return g.refusal(reason)
}

func (r *Request) kind() gate.Kind {
	switch {
	case r.Stream:
		return gate.Stream
	case r.Retry:
		return gate.Retry
	default:
		return gate.First
	}
}

func (r *Request) class(kind gate.Kind) gate.Class {
	return gate.Class{Level: r.Priority, Kind: kind, Route: r.Route, Tenant: r.Tenant}
}

// alive is death for the fast path: it reads the clock only for a deadline.
func alive(ctx context.Context, r *Request) bool {
	due, _ := ctx.Deadline()
	due = deadline.Earliest(due, r.Deadline)
	return ctx.Err() == nil && (due.IsZero() || time.Until(due) > 0)
}

// dueTime returns when the caller stops waiting, or zero. The result shares no
// pointer with r, so that keeping it does not move the caller's values to the heap.
func dueTime(ctx context.Context, r *Request, now time.Time) time.Time {
	due, _ := ctx.Deadline()
	if due = deadline.Earliest(due, r.Deadline); due.IsZero() {
		return time.Time{}
	}
	return now.Add(due.Sub(now))
}

// death reports whether nobody waits for the answer any more, and why. It
// compares times itself because a context's timer runs late on a busy CPU.
func death(ctx context.Context, now, due time.Time) (Reason, bool) {
	err := ctx.Err()
	if deadline.Judge(now, due, 0) == deadline.Expired || errors.Is(err, context.DeadlineExceeded) {
		return Expired, true
	}
	return Canceled, err != nil
}

// barredLocked applies the rules that do not depend on load.
func (c *Controller) barredLocked(cause Reason, dead bool) (Reason, bool) {
	switch {
	case c.forced != nil:
		return *c.forced, true
	case c.config.Mode != Enforce:
		return 0, false
	case c.closed:
		return Closed, true
	default:
		return cause, dead
	}
}

// admit is the tracked path.
func (c *Controller) admit(ctx context.Context, g *group, r *Request, kind gate.Kind) (Permit, error) {
	s, now := g.slots.Get().(*slot), time.Now()
	due := dueTime(ctx, r, now)
	cause, dead := death(ctx, now, due)
	if r.Retry {
		g.tracked.retries.Add(1)
	}

	c.mu.Lock()
	s.level, s.hold, s.request.Due = uint8(r.Priority.Index()), running, due
	c.noticeLocked(now)
	reason, refused := c.barredLocked(cause, dead)
	if !refused && kind == gate.Patient {
		reason, refused = c.checkConsumerLocked(now, g, cause, dead)
	}
	if !refused {
		tier := g.gate.Classify(&s.request, r.class(kind))
		reason, refused = c.decideLocked(now, s, kind, tier)
	}
	if refused {
		c.countRefusalLocked(g, s.level, reason)
	}
	waits := s.request.Waiting()
	c.mu.Unlock()

	var waited time.Duration
	if waits {
		reason, refused = c.await(ctx, s, r)
		waited = time.Since(now)
	}
	if refused {
		g.slots.Put(s)
		return Permit{}, g.refusal(reason)
	}
	g.tracked.admitted[s.level].Add(1)
	return Permit{s, s.state.Add(trackedBit) - trackedBit, waited}, nil
}

// checkConsumerLocked refuses in any mode, or a consumer's loop could not end.
func (c *Controller) checkConsumerLocked(now time.Time, g *group, cause Reason, dead bool) (Reason, bool) {
	if c.closed {
		return Closed, true
	}
	if !dead && g.gate.Restrain(now) {
		c.publishLocked()
	}
	return cause, dead
}

// decideLocked starts, queues or refuses a live request.
func (c *Controller) decideLocked(now time.Time, s *slot, kind gate.Kind, tier int) (Reason, bool) {
	g := s.group
	shedForCPU := kind != gate.Patient && c.cpuRuleLocked(s.level, tier)
	if c.config.Mode != Enforce {
		c.observeLocked(now, s, shedForCPU)
		g.gate.Start(now, &s.request)
		return 0, false
	}
	if shedForCPU {
		return CPU, true
	}
	// A release hands its slot straight on, so room means that nobody is waiting.
	if !c.pacing && g.gate.Admits(&s.request) && c.belowCeilingLocked() {
		g.gate.Start(now, &s.request)
		return 0, false
	}
	if cause := g.gate.Offer(now, &s.request); cause != gate.None {
		return reasonFor(cause), true
	}
	if s.answer == nil {
		s.answer = make(chan struct{}, 1)
	}
	c.dispatchLocked(now)
	return 0, false
}

// observeLocked counts what Enforce mode is known to have done.
func (c *Controller) observeLocked(now time.Time, s *slot, shedForCPU bool) {
	if c.config.Mode != Observe {
		return
	}
	switch cause := s.request.Judge(now); {
	case cause == gate.Expired:
		c.wouldRefuse[s.level][Expired]++
	case shedForCPU:
		c.wouldRefuse[s.level][CPU]++
	case cause == gate.Doomed && c.state.overloaded.on:
		c.wouldRefuse[s.level][Doomed]++
	}
}
