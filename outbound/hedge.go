package outbound

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// minHedgeAnswers is how many answers it takes to know what is slow.
	minHedgeAnswers = 20
	// minHedgeDelay is about the precision of a timer.
	minHedgeDelay = time.Millisecond
)

// mayHedgeLocked reports whether the dependency seems to have room for more.
func (p *Policy) mayHedgeLocked(now time.Time) bool {
	return p.breaker.state == BreakerClosed && now.Sub(p.throttle.lastRefusal) >= breakerWindow
}

// hedgeDelayLocked returns the wait before a hedge under [Config.Hedge], or zero.
func (p *Policy) hedgeDelayLocked(s *settings) time.Duration {
	if !s.Hedge || p.latencies.answers < minHedgeAnswers {
		return 0
	}
	return max(p.latencies.hedge, minHedgeDelay)
}

// hedgeAfterLocked returns when the call's first attempt gets a second beside it,
// or zero for never.
func (r *run) hedgeAfterLocked(a *attempt) time.Duration {
	p, half := r.policy, r.left/2
	if r.effect == Write || !r.mayFollow(1) || !p.mayHedgeLocked(r.now) {
		return 0
	}
	if delay := p.hedgeDelayLocked(r.settings); r.call.Hedge != nil && delay > 0 && delay <= min(half, a.Timeout) {
		return delay
	}

	// Even without Config.Hedge: a read whose timeout would leave too little time
	// for a retry gets that retry early, so that it can reach another replica.
	if r.effect != Read || a.Timeout <= half || half < max(p.latencies.p99, minFaultTimeout) {
		return 0
	}
	// If two attempts cannot run at once, the first has to be canceled. That loses
	// a read that is only slow, so it takes evidence that attempts are hanging.
	hanging := r.now.Sub(p.lastHang) < breakerWindow && half >= farSlower*p.latencies.p99
	if r.call.Hedge != nil || (r.call.interruptible && hanging) {
		return half
	}
	return 0
}

// hedge is a second attempt that starts on a timer.
type hedge struct {
	callInfo
	try     func(Attempt) (Result, func()) // nil to interrupt the first attempt instead
	callEnd time.Time
	floor   int // what it must leave in the budget

	// Whoever sets decided first cancels the other attempt. The winner is never
	// canceled, because its answer may go on in a body.
	decided     atomic.Bool
	cancelFirst context.CancelFunc

	done           chan struct{} // closed when run returns; guards the fields below
	paid, returned bool
	won            bool
	attempt        attempt
	adopt          func()
	panicked       any
}

// sendWithHedge makes the attempt a on this goroutine, and if it is slow a second
// on another. It returns when both have. The one whose result counts is left in
// a, and the other is recorded.
func (r *run) sendWithHedge(a *attempt, try func(Attempt) Result) {
	h := &hedge{callInfo: r.callInfo, try: r.call.Hedge, callEnd: r.now.Add(r.left), done: make(chan struct{})}
	if a.hedgeAfter < r.left/2 {
		h.floor = retryCost // a failed call needs the last token more than a slow one
	}
	h.attempt.Attempt = a.Attempt
	var cancelSecond context.CancelFunc
	// Neither context has a parent or a timer, so the winner's needs no cancel.
	a.lost, h.cancelFirst = context.WithCancel(context.Background())
	h.attempt.lost, cancelSecond = context.WithCancel(context.Background())

	timer := time.AfterFunc(a.hedgeAfter, h.run)
	func() {
		returned := false
		defer func() {
			if timer.Stop() {
				return
			}
			if (!returned || r.wins(a.result)) && !h.decided.Swap(true) {
				cancelSecond()
			}
			<-h.done
		}()
		r.finish(a, try(a.Attempt))
		returned = true
	}()
	a.canceled = a.canceled || a.lost.Err() != nil

	switch {
	case h.panicked != nil:
		panic(h.panicked)
	case h.returned:
		r.chooseBetween(a, h)
	case h.paid && h.try == nil:
		a.interrupted = true
	}
}

// wins reports whether a result ends the race. A refusal or a failure does not.
// Nor does a business error for a write, which the other attempt may have caused.
func (c *callInfo) wins(result Result) bool {
	return result.Outcome == Answered && (result.Err == nil || c.effect == Read)
}

func (r *run) chooseBetween(a *attempt, h *hedge) {
	r.attempts++
	other := h.attempt
	other.canceled = other.canceled || other.lost.Err() != nil
	if h.won || (other.result.Outcome == Answered && a.result.Outcome != Answered) {
		*a, other = other, *a
		h.adopt()
		r.policy.count(&r.policy.counts.HedgesWon)
	}
	r.record(&other, false)
	r.mayHaveRun = r.mayHaveRun || !r.neverRan(other.result)
	if a.result.Outcome != Answered {
		a.result.RetryAfter = max(a.result.RetryAfter, other.result.RetryAfter)
	}
}

func (h *hedge) run() {
	defer close(h.done)
	if h.paid = h.pay(); !h.paid {
		return
	}
	if h.try == nil {
		h.cancelFirst()
		return
	}
	// A panic is raised again on the caller's goroutine, where it can be recovered.
	defer func() {
		if h.panicked = recover(); h.panicked != nil {
			h.cancelFirst()
		}
	}()
	a := &h.attempt
	a.Number++
	a.Timeout = min(a.Timeout, h.callEnd.Sub(a.start))
	a.Due = a.start.Add(a.Timeout)
	var result Result
	result, h.adopt = h.try(a.Attempt)
	h.finish(a, result)
	h.returned = true
	if h.won = h.wins(result) && !h.decided.Swap(true); h.won {
		h.cancelFirst()
	}
}

// pay takes a token for the second attempt, if that is still wanted and allowed.
func (h *hedge) pay() bool {
	p, a, now := h.policy, &h.attempt, time.Now()
	if a.lost.Err() != nil || h.ctx.Err() != nil || !now.Before(h.callEnd) {
		return false
	}
	p.mu.Lock()
	defer p.unlockAndLog()
	if !p.mayHedgeLocked(now) || !p.budget.spend(now, h.floor) {
		return false
	}
	if a.start = now; h.try != nil {
		p.counts.Attempts++
		p.counts.Hedges++
		if !h.NoBreaker {
			a.permit = p.breaker.allow(now, 0)
		}
	}
	return true
}
