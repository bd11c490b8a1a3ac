package engine

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

// callAtOnce makes one attempt and, for Immediate callers, the retries.
func (p *pods) callAtOnce(ctx context.Context, c *call) Outcome {
	for {
		outcome := c.attempt(ctx, p.clients[c.pod], p.plan.Timeout).outcome
		if p.plan.Callers != Immediate || len(c.attempts) > p.plan.Retries || !worthRetrying(outcome) || ctx.Err() != nil {
			return outcome
		}
	}
}

// callUntilServed repeats a request until it succeeds or the run is over, so that
// what succeeds has the proportions of the mix.
func (p *pods) callUntilServed(ctx context.Context, c *call) Outcome {
	for {
		outcome := c.attempt(ctx, p.clients[c.pod], p.plan.Timeout).outcome
		if !worthRetrying(outcome) || ctx.Err() != nil || time.Now().After(p.end) {
			return outcome
		}
		time.Sleep(10 * time.Millisecond) // or the refusals would take the server's CPU
	}
}

func worthRetrying(outcome Outcome) bool {
	kind := outcome.Kind()
	return kind == Refused || kind == Failed || kind == TimedOut
}

func newPolicies(plan *Plan) (policies []*outbound.Policy, err error) {
	if plan.Callers != Outbound {
		return nil, nil
	}
	policies = make([]*outbound.Policy, plan.Pods)
	for i := 0; i < plan.Pods && err == nil; i++ {
		policies[i], err = outbound.New(outbound.Config{
			Internal:       true,
			AttemptTimeout: plan.Timeout,
			MaxAttempts:    plan.Retries + 1,
			Logger:         slog.New(slog.DiscardHandler),
		})
	}
	return policies, err
}

// callUnderPolicy lets the pod's policy decide on the attempts. They go through
// the same client as those of other callers, so that only the policy differs.
func (p *pods) callUnderPolicy(ctx context.Context, c *call) Outcome {
	request := &p.plan.Requests[c.request]
	ctx = priority.NewContext(ctx, request.Priority)
	err := p.policies[c.pod].Run(ctx, outbound.Call{Effect: request.effect()}, func(a outbound.Attempt) outbound.Result {
		return c.attempt(ctx, p.clients[c.pod], a.Timeout).forPolicy()
	})
	if n := len(c.attempts); n > 0 {
		return c.attempts[n-1].outcome
	}
	if failure, ok := errors.AsType[*outbound.Error](err); ok {
		return Withheld.with(failure.Reason.String())
	}
	return Outcome(Withheld)
}

func (r *Request) effect() outbound.Effect {
	switch {
	case r.Method == http.MethodGet, r.Method == http.MethodHead, r.Method == http.MethodOptions:
		return outbound.Read
	case r.Keyed, r.Method == http.MethodPut, r.Method == http.MethodDelete:
		return outbound.Idempotent
	}
	return outbound.Write
}

var errAttempt = errors.New("the attempt failed")

func (v verdict) forPolicy() outbound.Result {
	result := outbound.Result{Outcome: outbound.Failed, Err: errAttempt, RetryAfter: v.retryAfter}
	kind := v.outcome.Kind()
	switch {
	case kind == OK || kind == Declined || kind == Unexpected:
		return outbound.Result{Outcome: outbound.Answered}
	case v.mayHaveRun:
	case kind == Refused:
		result.Outcome, result.OutOfTime = outbound.Refused, wire.OutOfTime(v.outcome.Detail())
	default:
		result.Outcome, result.Blameless, result.Final = outbound.Unsent, kind == Unsent, kind == Unsent
	}
	if kind == TimedOut {
		result.Err = context.DeadlineExceeded
	}
	return result
}
