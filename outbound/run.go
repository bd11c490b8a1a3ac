package outbound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

// Run makes a call under the policy, with try making each attempt. It is for
// protocol adapters, which enforce [Attempt.Timeout] in their own way; most
// code wants [Do].
//
// It returns the Err of an [Answered] result, or else an *[Error]. A business
// error for a write of which another attempt may have run is also an Error: it
// may be the consequence of that attempt.
func (p *Policy) Run(ctx context.Context, call Call, try func(Attempt) Result) error {
	r := run{
		callInfo: callInfo{policy: p, settings: p.settings.Load(), ctx: ctx, effect: call.Effect, level: priority.FromContext(ctx)},
		call:     call, now: time.Now(), inherited: wire.AttemptFrom(ctx) - 1, mayHaveRun: call.Continued,
	}
	if r.Internal {
		if r.cohort = priority.CohortFromContext(ctx); r.cohort == 0 {
			r.cohort = priority.RandomCohort()
		}
	}
	start := r.now
	err := r.attemptUntilDone(try)
	r.reportHeldUp(start)
	if r.OnCall != nil {
		r.OnCall(ctx, CallReport{Dependency: p.name, Attempts: r.attempts, Failure: r.failure})
	}
	return err
}

func (r *run) attemptUntilDone(try func(Attempt) Result) error {
	r.limits = r.timeouts.forCall(r.ctx, r.now)
	r.left = r.limits.total
	if r.last.Err = r.expired(); r.last.Err != nil {
		return r.fail(reasonOf(r.last.Err))
	}
	defer r.leaveBulkhead()

	for {
		var a attempt
		if reason, ok := r.admit(&a); !ok {
			return r.fail(reason)
		}
		r.send(&a, try)
		if r.last.Outcome == Answered {
			if r.last.Err != nil && r.mayHaveRun && r.effect != Read {
				return r.fail(ReasonFailed)
			}
			return r.last.Err
		}
		if reason, retry := r.awaitRetry(a.interrupted); !retry {
			return r.fail(reason)
		}
	}
}

// callInfo is the part of a call that does not change.
type callInfo struct {
	policy *Policy
	*settings
	ctx    context.Context
	effect Effect
	level  priority.Level
	cohort priority.Cohort // 0 for a third party
}

// run is the state of one call.
type run struct {
	callInfo
	call   Call
	limits callLimits

	now  time.Time     // when the clock was last read
	left time.Duration // of the call's time, as of now

	target string // empty unless a cut-off may concern the call
	heldUp bool   // the dependency is limiting its load

	inherited  int // earlier attempts at the request that this call serves
	attempts   int
	last       Result
	failure    *Error // what the call returns, if it has failed
	mayHaveRun bool   // some attempt other than one that answered may have run
}

// attempt is the policy's record of one attempt.
type attempt struct {
	Attempt
	first      bool
	serial     uint64 // its place among the policy's attempts; zero for a hedge or a body
	permit     permit
	hedgeAfter time.Duration // zero for no hedge

	// With Observe: the timeout that the attempt would have had, and whether it
	// would have been refused, in which case the policy does not learn from it.
	enforcedTimeout time.Duration
	uncounted       bool

	start, end  time.Time
	result      Result
	allowed     time.Duration // the time that the dependency was given
	canceled    bool          // by the caller, or for the sake of another attempt
	interrupted bool          // canceled to make way for a retry, which is paid for
}

func (a *attempt) took() time.Duration { return a.end.Sub(a.start) - a.result.Excluded }

func (r *run) leaveBulkhead() {
	if r.attempts > 0 && r.call.Hold == nil {
		r.policy.inFlight.Add(-1)
	}
}

// advance moves the call's clock. The excluded time is not taken from the call's
// timeout, but the caller's deadline still applies.
func (r *run) advance(now time.Time, excluded time.Duration) {
	r.now, r.left = now, r.left-(now.Sub(r.now)-excluded)
	if excluded > 0 && !r.limits.deadline.IsZero() {
		r.left = min(r.left, r.limits.deadline.Sub(now))
	}
}

// expired returns an error if the caller has left or the call's time is spent.
func (r *run) expired() error {
	if err := r.ctx.Err(); err != nil || r.left > 0 {
		return err
	}
	return context.DeadlineExceeded
}

// mayFollow reports whether another attempt may follow the given number of them.
func (r *run) mayFollow(attempts int) bool {
	return attempts < r.maxAttempts && !r.call.Once && !r.Observe
}

// planLocked gives the next attempt its share of the time left. Under a long
// deadline, half is kept back if a timeout could be followed by a retry.
func (r *run) planLocked(a *attempt) {
	timeout := min(r.left, r.limits.attempt)
	if timeout > r.timeouts.attempt && r.effect != Write && r.mayFollow(r.attempts+1) && r.policy.budget.balance(r.now) >= retryCost {
		timeout = max(r.timeouts.attempt, r.left/2)
	}
	a.first, a.start = r.attempts == 0, r.now
	a.Attempt = Attempt{
		Number: r.inherited + r.attempts + 1, Cohort: r.cohort, Timeout: timeout, Due: r.now.Add(timeout),
		Deadline: r.limits.deadline, ToDeadline: r.limits.toDeadline && timeout == r.left,
		IdleTimeout: max(r.limits.total, r.timeouts.call),
	}
	if r.Observe {
		a.Observe, a.enforcedTimeout = true, timeout
		a.Timeout, a.Due, a.IdleTimeout = noTimeout, r.now.Add(noTimeout), noTimeout
		a.Deadline, a.ToDeadline = r.ctx.Deadline()
	}
}

// send makes an attempt, and its hedge if it has one. The result is r.last.
func (r *run) send(a *attempt, try func(Attempt) Result) {
	returned := false
	defer func() {
		if !returned { // try has panicked; a probe must give up its place
			a.end, a.canceled = time.Now(), true
			r.record(a, false)
		}
	}()
	if a.hedgeAfter > 0 {
		r.sendWithHedge(a, try)
	} else {
		r.finish(a, try(a.Attempt))
	}
	returned = true

	hold := r.call.Hold
	goesOn := hold != nil && a.result.Outcome == Answered
	r.record(a, goesOn)
	r.hearCutoff(a)
	if goesOn {
		hold.begin(a, r.mayHaveRun)
	}
	if r.last = a.result; r.last.Outcome != Answered {
		r.mayHaveRun = r.mayHaveRun || !r.neverRan(r.last)
		r.advance(time.Now(), r.last.Excluded)
	}
}

func (c *callInfo) neverRan(result Result) bool {
	return result.Outcome == Unsent || (result.Outcome == Refused && c.Internal)
}

// awaitRetry waits until the next attempt is due, or says why there is none.
func (r *run) awaitRetry(interrupted bool) (Reason, bool) {
	if err := r.ctx.Err(); err != nil {
		return reasonOf(err), false
	}
	if interrupted {
		return ReasonTimeout, r.left > 0
	}
	hint := r.last.RetryAfter
	safe := r.effect != Write || r.neverRan(r.last)
	hopeless := r.left <= 0 || r.left-hint <= r.limits.total/20
	if !safe || hopeless || r.last.Final || !r.mayFollow(r.attempts) {
		return r.last.reason(), false
	}
	if reason, ok := r.payForRetry(); !ok {
		return reason, false
	}
	sleep(r.ctx, backoff(r.attempts, hint, r.left))
	r.advance(time.Now(), 0)
	err := r.expired()
	if errors.Is(err, context.Canceled) && r.last.Err != nil {
		r.last.Err = fmt.Errorf("%w while waiting to retry after: %w", err, r.last.Err)
	}
	return reasonOf(err), err == nil
}

func (r *run) payForRetry() (Reason, bool) {
	p := r.policy
	p.mu.Lock()
	defer p.unlockAndLog()
	switch {
	case p.breaker.stateAt(r.now) == BreakerOpen:
		return ReasonBreakerOpen, false
	case r.cutoffLocked().value(r.now) > 1:
		// Every replica is refusing first attempts, and a retry waits behind those.
		return r.last.reason(), false
	case !p.budget.spend(r.now, 0):
		p.counts.RetriesDenied++
		return r.last.reason(), false
	default:
		return 0, true
	}
}

func (r *run) fail(reason Reason) error {
	err, p := r.newError(reason, r.last, r.mayHaveRun), r.policy
	r.failure = err
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts.Failures[reason]++
	if r.attempts == 0 {
		p.counts.Calls++
	}
	switch reason {
	case ReasonBreakerOpen:
		err.RetryAfter = max(err.RetryAfter, p.breaker.cooldownLeft(r.now))
	case ReasonThrottled:
		err.RetryAfter = cmp.Or(err.RetryAfter, p.throttle.lastHint)
	}
	return err
}

func (c *callInfo) newError(reason Reason, last Result, mayHaveRun bool) *Error {
	return &Error{Reason: reason, RetryAfter: last.RetryAfter, Err: last.Err, policy: c.policy, effect: c.effect, mayHaveRun: mayHaveRun}
}
