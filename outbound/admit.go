package outbound

import (
	"math/rand/v2"
	"time"
)

// admit plans the call's next attempt, or says why it must not be sent.
func (r *run) admit(a *attempt) (Reason, bool) {
	p := r.policy
	r.findTarget(0)
	p.mu.Lock()
	defer p.unlockAndLog()

	r.planLocked(a)
	if reason, refused := r.refuseLocked(a); refused {
		if !r.Observe {
			return reason, false
		}
		p.counts.WouldFail[reason]++
		a.uncounted = true
	}

	p.counts.Attempts++
	a.serial = p.counts.Attempts
	if r.attempts++; r.attempts > 1 {
		p.counts.Retries++
		return 0, true
	}
	p.counts.Calls++
	p.inFlight.Add(1)
	if hold := r.call.Hold; hold != nil {
		hold.call = r.callInfo
	}
	if r.inherited > 0 {
		// To the dependency this is a retry, though one made further up. It is never
		// held back, but it is paid for, so that a chain shares one tenth and does
		// not add a tenth at each hop.
		p.budget.spend(r.now, -maxDebt)
	}
	a.hedgeAfter = r.hedgeAfterLocked(a)
	return 0, true
}

// refuseLocked is the one place where the policy refuses to send an attempt. If
// it is the call's first, the call fails at once with [ErrNotSent].
//
// The breaker comes last, because it may make the attempt its probe.
func (r *run) refuseLocked(a *attempt) (Reason, bool) {
	p, first := r.policy, r.attempts == 0
	// Nothing waits for a place: a queue in front of a slow dependency would hold
	// the very goroutines that the bulkhead is there to save.
	if first && p.inFlight.Load() >= int64(r.maxConcurrency) {
		return ReasonBulkheadFull, true
	}
	if r.NoBreaker {
		return 0, false
	}
	// Retries are bounded by the budget, so only first attempts are throttled.
	if first && p.breaker.stateAt(r.now) == BreakerClosed {
		if c := r.cutoffLocked(); c.withholds(r.now, r.cohort) {
			if !r.Observe {
				r.last, r.heldUp = Result{Outcome: Unsent, RetryAfter: c.hint, Cutoff: c.value(r.now)}, true
			}
			return ReasonThrottled, true
		}
		if share := p.throttle.offer(r.now, r.level, r.Internal); share < 1 && rand.Float64() >= share {
			return ReasonThrottled, true
		}
	}
	a.permit = p.breaker.allow(r.now, r.probeTime(a.Timeout))
	return ReasonBreakerOpen, !a.permit.valid
}

// probeTime is how long other calls wait on a probe that has the given timeout.
func (s *settings) probeTime(timeout time.Duration) time.Duration {
	return min(timeout, max(s.timeouts.attempt, breakerWindow))
}
