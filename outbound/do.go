package outbound

import (
	"context"
	"errors"

	"github.com/headgate-go/headgate/internal/lazy"
)

// Do calls fn under the policy, once for each attempt. The context that fn gets
// ends at the attempt's timeout, or when fn returns; fn must heed it.
//
// An error from fn counts as a failure that may have run, unless it is marked
// with [Definite] or [NotSent]. Do returns the last attempt's value.
//
// With [Config.Hedge], fn may run twice at once unless the effect is [Write]. Do
// then cancels the slower run, waits for it and drops its value.
func Do[T any](ctx context.Context, p *Policy, effect Effect, fn func(context.Context) (T, error)) (T, error) {
	if p.settings.Load().Hedge && effect != Write {
		return doHedged(ctx, p, effect, fn)
	}
	var value T
	err := p.Run(ctx, Call{Effect: effect, interruptible: true}, func(a Attempt) (result Result) {
		value, result = doAttempt(ctx, a, fn)
		return result
	})
	return value, err
}

// doHedged is apart from Do because its value has to be on the heap.
func doHedged[T any](ctx context.Context, p *Policy, effect Effect, fn func(context.Context) (T, error)) (T, error) {
	var value T
	hedge := func(a Attempt) (Result, func()) {
		second, result := doAttempt(ctx, a, fn)
		return result, func() { value = second }
	}
	err := p.Run(ctx, Call{Effect: effect, Hedge: hedge}, func(a Attempt) (result Result) {
		value, result = doAttempt(ctx, a, fn)
		return result
	})
	return value, err
}

func doAttempt[T any](ctx context.Context, a Attempt, fn func(context.Context) (T, error)) (T, Result) {
	if !a.Observe {
		timed := &lazy.Context{Parent: ctx, Due: a.Due}
		defer timed.Cancel()
		if ctx = timed; a.lost != nil {
			a.OnLoss(timed.Cancel)
		}
	}
	value, err := fn(ctx)
	return value, resultOf(err)
}

// Definite marks an error, for [Do], as the dependency's answer: a declined
// card, a missing row. It is not retried and does not count against the
// dependency, and Do returns it without the mark. Definite(nil) is nil.
func Definite(err error) error { return mark(err, Answered) }

// NotSent marks an error, for [Do], as one that came before anything reached
// the dependency, such as a failure to connect. Even a [Write] is then retried.
// NotSent(nil) is nil.
func NotSent(err error) error { return mark(err, Unsent) }

type marked struct {
	error
	outcome Outcome
}

func (m *marked) Unwrap() error { return m.error }

func mark(err error, outcome Outcome) error {
	if err == nil {
		return nil
	}
	return &marked{err, outcome}
}

func resultOf(err error) Result {
	if err == nil {
		return Result{Outcome: Answered}
	}
	m, ok := errors.AsType[*marked](err)
	if !ok {
		return Result{Err: err}
	}
	if err == error(m) { //nolint:errorlint // a mark that has been wrapped cannot be taken off
		err = m.error
	}
	return Result{Outcome: m.outcome, Err: err}
}
