package serve

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/decision"
	"github.com/headgate-go/headgate/internal/wire"
)

// warnOfIgnored is the number of requests with ignored headers at which the
// warning is logged. A few may come from anyone; many suggest a missing Trusted.
const warnOfIgnored = 20

// countIgnored counts a request whose priority or start time was not believed.
func (a *Admitter) countIgnored() {
	a.ctrl.CountIgnoredHeader()
	if a.ignored.Add(1) != warnOfIgnored {
		return
	}
	// A slow log must not hold up the request.
	go cmp.Or(a.ctrl.Config().Logger, slog.Default()).Warn(
		"admission: ignoring "+wire.Priority+" or "+wire.RequestStart+" from callers that are not trusted; "+
			"if they are your own proxies or services, set Trusted in the middleware's Config",
		"requests", warnOfIgnored)
}

// acquire asks the controller for a slot, and reports the decision to whoever
// has asked for it.
func (a *Admitter) acquire(wait, parent context.Context, r *Request, onQueue func()) (admission.Permit, error) {
	// The deadline goes in the request, so that a refusal costs no timer.
	request := r.Request
	request.OnQueue = onQueue
	capture := captureOf(parent)
	if capture == nil && a.OnDecision == nil {
		return a.ctrl.Acquire(wait, request)
	}
	var queued time.Time
	request.OnQueue = func() {
		if queued = time.Now(); onQueue != nil {
			onQueue()
		}
	}
	permit, err := a.ctrl.Acquire(wait, request)
	waited := permit.Waited()
	if err != nil && !queued.IsZero() {
		waited = time.Since(queued)
	}
	reported := false
	defer func() {
		if !reported { // the callback panicked, so nobody else will release it
			permit.Release(admission.Failed)
		}
	}()
	a.report(parent, capture, r, waited, err)
	reported = true
	return permit, err
}

func captureOf(ctx context.Context) *atomic.Pointer[decision.Record] {
	capture, _ := ctx.Value(wire.DecisionKey{}).(*atomic.Pointer[decision.Record])
	return capture
}

func (a *Admitter) report(ctx context.Context, capture *atomic.Pointer[decision.Record], r *Request, waited time.Duration, err error) {
	record := decision.Record{Priority: r.Priority, Route: r.Route, Group: r.Group, Wait: waited, Attempt: max(r.attempt, 1)}
	if refusal, ok := errors.AsType[*admission.Refusal](err); ok {
		record.Refused, record.Reason = true, refusal.Reason
	}
	if capture != nil {
		capture.Store(new(record))
	}
	if a.OnDecision != nil {
		a.OnDecision(ctx, record)
	}
}
