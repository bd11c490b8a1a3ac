// Package lazy has a context with a deadline that starts its timer only when
// something waits on it.
package lazy

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/deadline"
	"github.com/headgate-go/headgate/internal/wire"
)

// Context behaves as [context.WithDeadline] does, but starts its timer only when
// someone asks for Done. The timer, and the entry in the parent that goes with
// it, cost more than all the rest of admitting a request or making a call, and
// code that waits for nothing never needs them.
//
// Set its fields before use, and call Cancel when the work is over. With neither
// deadline it is only its parent under another name.
type Context struct {
	Parent context.Context
	// Due is the deadline, or zero for none.
	Due time.Time
	// AnswerBy is a deadline that BeginAnswer lifts, or zero for none.
	AnswerBy time.Time
	// ReportOnly makes the deadlines count for Overdue and nothing else.
	ReportOnly bool

	answered atomic.Bool
	ended    atomic.Bool
	timed    atomic.Pointer[timedContext]
}

func (c *Context) enforced() bool { return !c.ReportOnly && (!c.Due.IsZero() || !c.AnswerBy.IsZero()) }

type timedContext struct {
	context.Context
	cancel context.CancelFunc
}

// BeginAnswer lifts the deadline for the start of the answer, if it was met.
func (c *Context) BeginAnswer() {
	if !c.AnswerBy.IsZero() && !c.Overdue() {
		c.answered.Store(true)
	}
}

func (c *Context) nextDue() time.Time {
	return deadline.Earliest(c.AnswerDue(), c.Due)
}

// Overdue reports whether a deadline has passed.
func (c *Context) Overdue() bool {
	due := c.nextDue()
	return !due.IsZero() && time.Until(due) <= 0
}

// AnswerDue implements [wire.Answerer].
func (c *Context) AnswerDue() time.Time {
	if c.answered.Load() {
		return time.Time{}
	}
	return c.AnswerBy
}

// Deadline leaves out the one that can be lifted. Package context starts no
// timer for a child whose parent says that it ends sooner.
func (c *Context) Deadline() (time.Time, bool) {
	due, _ := c.Parent.Deadline()
	if c.enforced() {
		due = deadline.Earliest(due, c.Due)
	}
	return due, !due.IsZero()
}

// Done starts the timer.
func (c *Context) Done() <-chan struct{} {
	if !c.enforced() {
		return c.Parent.Done()
	}
	return c.start().Done()
}

// Err starts no timer.
func (c *Context) Err() error {
	if !c.enforced() {
		return c.Parent.Err()
	}
	if c.timed.Load() == nil && !c.ended.Load() && c.Parent.Err() == nil && !c.Overdue() {
		return nil
	}
	return c.start().Err()
}

// Value goes through the timed context once there is one. That is how package
// context finds the cause, and links children without a goroutine for each.
func (c *Context) Value(key any) any {
	if key == (wire.AnswererKey{}) && c.enforced() && !c.AnswerBy.IsZero() {
		return c
	}
	if timed := c.timed.Load(); timed != nil {
		return timed.Value(key)
	}
	return c.Parent.Value(key)
}

func (c *Context) start() context.Context {
	if c.timed.Load() == nil {
		ctx, cancel := c.withTimer()
		// Either this sees ended, or Cancel sees the pointer.
		if !c.timed.CompareAndSwap(nil, &timedContext{ctx, cancel}) || c.ended.Load() {
			cancel()
		}
	}
	return c.timed.Load()
}

func (c *Context) withTimer() (context.Context, context.CancelFunc) {
	switch due := c.nextDue(); {
	case due.IsZero():
		return context.WithCancel(c.Parent)
	case due.Equal(c.Due) || c.Overdue():
		return context.WithDeadline(c.Parent, due)
	}
	parent, cancelParent := c.Parent, context.CancelFunc(func() {})
	if !c.Due.IsZero() {
		parent, cancelParent = context.WithDeadline(parent, c.Due)
	}
	inner, expire := context.WithCancelCause(parent)
	timer := time.AfterFunc(time.Until(c.AnswerBy), func() {
		if !c.answered.Load() {
			expire(context.DeadlineExceeded)
		}
	})
	ctx, cancel := context.WithCancel(expirable{inner, parent})
	return ctx, func() {
		timer.Stop()
		cancel()
		expire(nil)
		cancelParent()
	}
}

// Cancel ends the context.
func (c *Context) Cancel() {
	if !c.enforced() {
		return
	}
	c.ended.Store(true)
	if timed := c.timed.Load(); timed != nil {
		timed.cancel()
	}
}

// expirable is a context that ends with DeadlineExceeded when it is cancelled with
// that cause. Package context has no deadline that can be called off, and takes
// the error of a child from its parent only if it does not know the parent's
// type, so Value hides the cancellable context inside.
type expirable struct {
	context.Context
	values context.Context
}

func (e expirable) Value(key any) any { return e.values.Value(key) }

func (e expirable) Err() error {
	err := e.Context.Err()
	if err != nil && errors.Is(context.Cause(e.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}

// AfterFunc spares the child a goroutine.
func (e expirable) AfterFunc(run func()) (stop func() bool) { return context.AfterFunc(e.Context, run) }
