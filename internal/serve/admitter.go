package serve

import (
	"context"
	"sync/atomic"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/decision"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

// Admitter takes one middleware's requests to a controller.
type Admitter struct {
	// OnDecision, if set, is told of each request that is admitted or refused.
	OnDecision func(context.Context, decision.Record)

	ctrl    *admission.Controller
	monitor ioMonitor
	ignored atomic.Uint64 // requests whose headers were not believed
}

// NewAdmitter returns an admitter, which needs no closing. A nil controller
// panics here, at start-up, and not on the first request.
func NewAdmitter(ctrl *admission.Controller) *Admitter {
	if ctrl == nil {
		panic("headgate: the middleware was given a nil *admission.Controller")
	}
	return &Admitter{ctrl: ctrl}
}

// Screen calls [admission.Controller.Screen]. After a nil error the request has
// not been counted in any way.
func (a *Admitter) Screen(ctx context.Context, r *Request) error {
	err := a.ctrl.Screen(ctx, r.Request)
	if err == nil {
		return nil
	}
	if r.countsAsIgnored() {
		a.countIgnored()
	}
	a.report(ctx, captureOf(ctx), r, 0, err)
	return err
}

// Admit asks for a slot, and waits no longer than wait lasts. After a nil error,
// call is the handler's context, derived from parent, and one End is owed.
// onQueue is [admission.Request.OnQueue]; stored in r it would be allocated.
func (a *Admitter) Admit(wait, parent context.Context, r *Request, call *Call, onQueue func()) error {
	if r.countsAsIgnored() {
		a.countIgnored()
	}
	r.inheritCohort(parent)
	permit, err := a.acquire(wait, parent, r, onQueue)
	if err != nil {
		return err
	}
	if r.Priority != priority.FromContext(parent) {
		parent = priority.NewContext(parent, r.Priority)
	}
	if r.attempt > 1 {
		parent = wire.WithAttempt(parent, r.attempt)
	}
	call.Parent, call.permit = parent, permit
	call.Due, call.AnswerBy, call.untrusted = r.due.whole, r.due.answer, r.untrusted
	call.begin(r)
	call.join(&a.monitor)
	call.ReportOnly = r.due != dues{} && a.ctrl.Mode() != admission.Enforce
	return nil
}
