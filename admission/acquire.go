package admission

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/headgate-go/headgate/deadline"
	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

// Acquire admits the request, perhaps after a wait, or returns a *[Refusal].
// A nil error means that one Release is owed; any other means that none is.
// The context should last as long as the caller waits for the answer.
func (c *Controller) Acquire(ctx context.Context, r Request) (Permit, error) {
	g := c.group(r.Group)
	if (r.Priority < priority.Normal && c.cpuSheds.Load()) || r.Size >= engine.LargeRequest || !alive(ctx, &r) {
		return c.admit(ctx, g, &r, r.kind(), 1)
	}
	if bits := g.fastBits.Load(); rand.Uint32()&bits == 0 {
		return c.admit(ctx, g, &r, r.kind(), int(bits+1))
	}
	return g.records.Get().(*record).admitFast(r.Priority, r.Retry), nil
}

// admitFast counts a request that the engine does not see.
func (r *record) admitFast(level priority.Level, retry bool) Permit {
	r.level = uint8(level.Index())
	r.shard.admitted[r.level].Add(1)
	r.shard.countRetry(retry)
	return Permit{record: r, use: r.state.Load()}
}

// Wait is Acquire for queue consumers, whose work is not lost by waiting. It
// blocks until there is room, in order of arrival within a priority and behind
// the Acquire calls of that priority. It is never shed: it fails only when ctx
// ends, the request's deadline passes or the controller is closed.
func (c *Controller) Wait(ctx context.Context, r Request) (Permit, error) {
	return c.admit(ctx, c.group(r.Group), &r, engine.Consumer, 1)
}

// Screen refuses a request that Acquire is sure to refuse, so that a transport
// can turn it away before decoding it. It never waits and takes no slot. A
// refusal is final and counted; after a nil error, call Acquire.
func (c *Controller) Screen(ctx context.Context, r Request) error {
	g := c.group(r.Group)
	if (g.fastBits.Load() != 0 || g.batches.size.Load() > 1) && alive(ctx, &r) {
		return nil // no refusal is sure while the fast path is open, nor worth the lock at the rate of batches
	}
	now := time.Now()
	class := r.class(r.kind(), 1, death(ctx, now, dueTime(ctx, &r, now)))
	c.mu.Lock()
	c.superviseLocked()
	reason := c.engine.Screen(now, g.state, class)
	c.mu.Unlock()
	if reason == engine.None {
		return nil
	}
	g.tracked.countRetry(r.Retry)
	return g.refusal(reason, 0)
}

func (r *Request) kind() engine.Kind {
	switch {
	case r.Stream:
		return engine.Stream
	case r.Retry:
		return engine.Retry
	default:
		return engine.First
	}
}

func (r *Request) class(kind engine.Kind, weight int, dead engine.Reason) engine.Class {
	return engine.Class{
		Level: r.Priority, Cohort: min(r.Cohort, priority.MaxCohort), Kind: kind, Route: r.Route, Tenant: r.Tenant,
		Weight: weight, Size: r.Size, Buffered: r.Buffered, Dead: dead,
	}
}

// alive reports whether the caller still waits. It reads the clock only if there is a deadline.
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

// death returns why nobody waits for the answer any more, or None. It compares
// times itself because a context's timer runs late on a busy CPU.
func death(ctx context.Context, now, due time.Time) engine.Reason {
	switch err := ctx.Err(); {
	case deadline.Judge(now, due, 0) == deadline.Expired, errors.Is(err, context.DeadlineExceeded):
		return engine.Expired
	case err != nil:
		return engine.Canceled
	default:
		return engine.None
	}
}

// arrival is a request on the tracked path.
type arrival struct {
	class    engine.Class
	now, due time.Time
	retry    bool
	onQueue  func()
}

// admit is the tracked path. The request stands for weight requests.
func (c *Controller) admit(ctx context.Context, g *group, r *Request, kind engine.Kind, weight int) (Permit, error) {
	now := time.Now()
	due := dueTime(ctx, r, now)
	a := arrival{r.class(kind, weight, death(ctx, now, due)), now, due, r.Retry, r.OnQueue}
	if g.batches.size.Load() > 1 && weight == 1 && kind != engine.Consumer && r.Size < engine.LargeRequest {
		return c.admitInBatch(ctx, g, a)
	}
	return c.track(ctx, g, &a)
}

// track takes a request through the engine.
func (c *Controller) track(ctx context.Context, g *group, a *arrival) (Permit, error) {
	rec, left := g.records.Get().(*record), ctx.Done()
	g.tracked.countRetry(a.retry)

	c.mu.Lock()
	c.superviseLocked()
	rec.level, rec.request.Due, rec.request.Left = uint8(a.class.Level.Index()), a.due, left
	waits := c.engine.Arrive(a.now, g.state, &rec.request, a.class) == engine.Waiting
	if waits && rec.decided == nil {
		rec.decided = make(chan struct{}, 1)
	}
	g.syncLocked()
	c.mu.Unlock()

	if waits {
		c.await(ctx, rec, a.onQueue)
	}
	if reason := rec.request.Reason; reason != engine.None {
		defer g.records.Put(rec)
		return Permit{}, g.refusal(reason, rec.request.Cutoff)
	}
	g.tracked.admitted[rec.level].Add(1)
	return Permit{rec, rec.state.Add(trackedBit) - trackedBit, rec.request.Waited, rec.request.Cutoff}, nil
}

// await blocks until a queued request has been started or refused.
func (c *Controller) await(ctx context.Context, rec *record, onQueue func()) {
	decided, reason := false, engine.Canceled
	defer func() { // also if the hook panics
		if reason != engine.None {
			now := time.Now()
			c.mu.Lock()
			c.engine.Cancel(now, &rec.request, reason)
			c.mu.Unlock()
		}
		if !decided {
			<-rec.decided
		}
		c.ran()
	}()
	if onQueue != nil {
		onQueue()
	}
	select {
	case <-rec.decided:
		decided = true
	case <-ctx.Done():
	}
	// The wait for a CPU after the start can be long too.
	if reason = death(ctx, time.Now(), rec.request.Due); decided && c.Mode() != Enforce {
		reason = engine.None
	}
}
