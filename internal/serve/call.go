package serve

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/ctxkey"
	"github.com/headgate-go/headgate/internal/lazy"
	"github.com/headgate-go/headgate/internal/wire"
)

// maxSilence is how long a stream counts as work without sending anything. A
// subscription that waits for its first event looks like work from here, and
// enough of them would take every slot for good.
const maxSilence = time.Second

// Call is one running request, and the context of its handler. A transport
// embeds it in its own state, so that a request costs one allocation.
type Call struct {
	lazy.Context
	untrusted deadlineSet
	permit    admission.Permit
	silence   atomic.Pointer[time.Timer] // set for a stream
	ioState
	task
}

type callKey struct{}

// CallFrom returns the call that ctx derives from, or nil.
func CallFrom(ctx context.Context) *Call {
	call, _ := ctx.Value(callKey{}).(*Call)
	return call
}

// Value carries the permit, as [admission.NewContext] would with an allocation.
func (c *Call) Value(key any) any {
	switch key.(type) {
	case wire.PermitKey:
		if c.permit != (admission.Permit{}) {
			return &c.permit
		}
	case ctxkey.Cohort, wire.DependentKey:
		if c.permit != (admission.Permit{}) {
			return &c.task
		}
	case callKey, wire.DeadlineSourceKey:
		return c
	}
	return c.Context.Value(key)
}

// IsUntrustedDeadline implements [wire.DeadlineSource].
func (c *Call) IsUntrustedDeadline(due time.Time) bool {
	if inherited, _ := c.Parent.Deadline(); c.untrusted&parentDeadline != 0 && due.Equal(inherited) {
		return true
	}
	// If the header's timeout is not enforced here, a framework such as connect-go
	// may still apply it, a moment later.
	reapplied := c.ReportOnly && due.After(c.Due) && due.Sub(c.Due) < time.Second
	return c.untrusted&headerDeadlines != 0 && (due.Equal(c.Due) || due.Equal(c.AnswerBy) || reapplied)
}

// Exempt makes c a call that holds no slot, with ctx as its context.
func (c *Call) Exempt(ctx context.Context) { c.Parent = ctx }

// MarkStream says that the call is a stream, which is idle if it stays silent.
func (c *Call) MarkStream() {
	timer := time.AfterFunc(maxSilence, func() {
		if !c.detached.Load() {
			c.permit.Idle()
		}
	})
	if !c.silence.CompareAndSwap(nil, timer) {
		timer.Stop()
	}
}

// IsStream reports whether MarkStream has been called.
func (c *Call) IsStream() bool { return c.silence.Load() != nil }

// Responded frees the slot of a stream that has begun to send. The time until
// now is its latency.
func (c *Call) Responded() {
	if c.firstDetach() {
		c.permit.Responded()
	}
}

// Detach frees the slot for good, and leaves no latency sample.
func (c *Call) Detach() {
	if c.firstDetach() {
		c.permit.Detach()
	}
}

func (c *Call) firstDetach() bool {
	first := !c.detached.Load() && !c.detached.Swap(true)
	if first {
		c.endTask()
	}
	return first
}

// End releases the slot and ends the context. An answer that came too late
// helped nobody, so it counts as abandoned whatever the handler made of it.
func (c *Call) End(outcome admission.Outcome) {
	if timer := c.silence.Load(); timer != nil {
		timer.Stop()
	}
	if c.Parent.Err() != nil || c.Overdue() {
		outcome = admission.Abandoned
	}
	c.endTask()
	c.permit.Release(outcome)
	c.Cancel()
}

// OutcomeOfGRPC sorts gRPC status codes as their HTTP equivalents are sorted. A
// handler that reports a deadline while its caller still waits has failed. The
// codes are numbers here, so that httpmw need not import gRPC.
func OutcomeOfGRPC(code int) admission.Outcome {
	const (
		ok, invalidArgument, notFound, alreadyExists, permissionDenied = 0, 3, 5, 6, 7
		resourceExhausted, failedPrecondition, aborted, outOfRange     = 8, 9, 10, 11
		unimplemented, unauthenticated                                 = 12, 16
	)
	switch code {
	case ok:
		return admission.Succeeded
	case invalidArgument, notFound, alreadyExists, permissionDenied, resourceExhausted,
		failedPrecondition, aborted, outOfRange, unimplemented, unauthenticated:
		return admission.Declined
	default:
		return admission.Failed
	}
}
