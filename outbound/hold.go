package outbound

import (
	"context"
	"sync"
	"time"
)

// Hold continues a call after [Policy.Run] has returned, while a response body
// or a stream is read. It keeps the call's place in the bulkhead, and the
// breaker learns how the call went only when it ends. The zero value is ready
// for one call: see [Call].
//
// Its methods may be called from any goroutine once Run has returned.
type Hold struct {
	call callInfo // zero unless the call got a place

	mu         sync.Mutex
	released   bool
	pending    bool // an attempt has answered, and there is no verdict on it yet
	mayHaveRun bool // an attempt other than that one
	uncounted  bool
	permit     permit
	timeout    time.Duration // the attempt's
	began      time.Time     // when it answered
}

func (h *Hold) begin(a *attempt, mayHaveRun bool) {
	h.pending, h.mayHaveRun, h.uncounted = true, mayHaveRun, a.uncounted
	h.permit, h.timeout, h.began = a.permit, a.Timeout, a.end
}

// Responded says that the dependency has begun its answer. If the call is the
// breaker's probe, it then need not end to succeed, but only last for a while.
func (h *Hold) Responded() {
	if h.permit.probe == 0 {
		return
	}
	p := h.call.policy
	p.mu.Lock()
	defer p.mu.Unlock()
	p.breaker.responded(h.permit, time.Now().Add(h.call.probeTime(max(h.timeout, h.call.timeouts.call))))
}

// Release gives the place back. Unless [Hold.Failure] came first or the caller's
// context is done, the call has succeeded. It is harmless when repeated, or when
// the call never got a place, and the place is free when any call to it returns.
func (h *Hold) Release() {
	if h.call.policy == nil {
		return
	}
	h.mu.Lock()
	var end attempt
	conclude := h.pending && !h.released
	if conclude {
		end = h.ending()
		if h.call.ctx.Err() == nil {
			h.pending, end.result.Outcome = false, Answered
		} else {
			end.canceled = true // frees a probe's place; a Failure may yet follow
		}
	}
	if !h.released {
		h.released = true
		h.call.policy.inFlight.Add(-1)
	}
	h.mu.Unlock()
	if conclude {
		h.conclude(&end)
	}
}

// Failure returns the call's error when its body or stream ends with the given
// result. The rules are those of [Policy.Run], and the result's Excluded counts
// from when Run returned. Call it before [Hold.Release].
func (h *Hold) Failure(result Result) error {
	if h.call.policy == nil {
		if result.Outcome == Answered {
			return result.Err
		}
		return h.call.newError(result.reason(), result, result.Outcome != Unsent)
	}
	end, reason := h.ending(), result.reason()
	end.result, end.allowed = result, end.end.Sub(end.start)-result.Excluded
	end.result.RetryAfter = max(result.RetryAfter, 0)
	if cause := reasonOf(result.Err); cause != ReasonFailed {
		reason = cause
	} else if err := h.call.ctx.Err(); err != nil && result.Outcome == Failed {
		reason = reasonOf(err)
	}
	end.result.OutOfTime, end.canceled = reason == ReasonTimeout, h.call.ctx.Err() == context.Canceled

	h.mu.Lock()
	first := h.pending
	h.pending = false
	h.mu.Unlock()
	if first {
		h.conclude(&end)
	}
	if result.Outcome == Answered && (!h.mayHaveRun || h.call.effect == Read) {
		return result.Err
	}
	if first && reason != ReasonCanceled { // which is how a subscription normally ends
		h.call.policy.count(&h.call.policy.counts.Failures[reason])
	}
	return h.call.newError(reason, end.result, h.mayHaveRun || result.Outcome != Refused || !h.call.Internal)
}

// ending describes the body or stream as an attempt that ends now.
func (h *Hold) ending() attempt {
	return attempt{permit: h.permit, uncounted: h.uncounted, start: h.began, end: time.Now()}
}

func (h *Hold) conclude(end *attempt) {
	h.call.policy.mu.Lock()
	defer h.call.policy.unlockAndLog()
	h.call.concludeLocked(end)
}
