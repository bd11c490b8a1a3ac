package outbound

import (
	"context"
	"time"
)

// These decide when a timeout that a caller's deadline made shorter than usual
// is still the dependency's fault.
const (
	// An attempt is far slower than usual at this many times the p99 latency.
	farSlower = 3
	// Below minFaultTimeout, a pause in the caller can explain a timeout.
	minFaultTimeout = 10 * time.Millisecond
	// A dependency that has answered nothing for silence is taken to hang, if the
	// attempt had minSilentTimeout: many healthy ones need that long.
	silence          = 2 * time.Second
	minSilentTimeout = 50 * time.Millisecond
)

// A surge is surgeFactor times the calls that the dependency has lately answered
// in the same time, and minSurge more, which is a burst that any should bear.
const surgeFactor, minSurge = 2, 100

// verdict is what an attempt says about the dependency.
type verdict uint8

const (
	inconclusive verdict = iota // the caller left, or was at fault, or gave too little time
	success                     // a definite answer
	refusal                     // it is alive, and is shedding load or limiting our rate
	fault
	// partialFault is a timeout under a short deadline while other attempts were
	// being answered, as when one replica of several is frozen.
	partialFault
)

func (v verdict) isFault() bool { return v == fault || v == partialFault }

// judgeLocked gives the verdict on an attempt that has ended.
func (c *callInfo) judgeLocked(a *attempt) verdict {
	result := &a.result
	// A proxy that retried withholds the proof of a refusal, but not the hint. A
	// failure below the cut-off passes on a refusal from further down.
	refused := result.Outcome == Refused || result.Overloaded || (c.Internal && (result.RetryAfter > 0 || c.cohort < result.Cutoff))
	switch {
	case result.Outcome == Answered:
		return success
	case a.canceled, result.Blameless, refused && result.OutOfTime:
		return inconclusive
	case refused:
		return refusal
	case result.Stream && a.end.Sub(a.start) > breakerWindow:
		// A restart ends all subscriptions at once, and says nothing of new calls.
		return inconclusive
	case result.OutOfTime:
		return c.judgeTimeoutLocked(a)
	default:
		return fault
	}
}

func (c *callInfo) judgeTimeoutLocked(a *attempt) verdict {
	switch {
	case !c.timeoutIsFaultLocked(a):
		return inconclusive
	case c.Internal && c.policy.surgedLocked(a):
		// The calls are the cause, and may keep any answer from getting through. The
		// throttle sends fewer, where the breaker would fail every priority.
		return refusal
	case c.policy.limiting(a.end):
		// A sudden overload times out a whole queue before the dependency begins to
		// refuse. An open breaker would then fail the priorities that it still serves.
		return inconclusive
	case !a.first && !c.policy.lastHang.Before(a.start.Add(-silence)) && c.policy.breaker.state == BreakerClosed:
		// It met the pause that a first attempt has just reported. Counted again, a
		// pause of a moment could open a quiet caller's breaker.
		return inconclusive
	case a.allowed < c.timeouts.attempt && c.policy.lastAnswer.After(a.start):
		return partialFault
	default:
		return fault
	}
}

// timeoutIsFaultLocked reports whether the attempt had time enough for a healthy
// dependency to answer.
func (c *callInfo) timeoutIsFaultLocked(a *attempt) bool {
	p := c.policy
	silent := p.lastAnswer.Before(a.start) && a.end.Sub(p.lastAnswer) >= silence
	switch {
	case silent && a.allowed >= max(minSilentTimeout, p.latencies.median):
		return true
	case a.result.Stream:
		return false // it may have had nothing to say
	default:
		slow := p.latencies.answers > 0 && a.allowed >= max(minFaultTimeout, farSlower*p.latencies.p99)
		return slow || a.allowed >= c.timeouts.attempt
	}
}

// surgedLocked reports whether a surge of calls was sent while the attempt waited.
func (p *Policy) surgedLocked(a *attempt) bool {
	usual := float64(p.breaker.recent(a.end).peakSuccesses) * a.took().Seconds()
	return a.serial > 0 && usual > 0 && float64(p.counts.Attempts-a.serial) > minSurge+surgeFactor*usual
}

// record learns from an attempt that has returned. If its answer goes on in a
// body or a stream, the verdict waits for the end of that.
func (c *callInfo) record(a *attempt, goesOn bool) {
	p := c.policy
	p.mu.Lock()
	defer p.unlockAndLog()
	if a.result.Outcome == Answered && !a.result.Stream {
		p.latencies.add(a.took())
	}
	if a.Observe && !a.uncounted && !a.result.Stream && a.took() > a.enforcedTimeout {
		p.counts.WouldFail[ReasonTimeout]++
	}
	if !goesOn && c.concludeLocked(a).isFault() && a.result.OutOfTime && a.first {
		p.lastHang = a.end
	}
}

// concludeLocked passes the verdict on an attempt to all that depends on it.
func (c *callInfo) concludeLocked(a *attempt) verdict {
	p, v := c.policy, c.judgeLocked(a)
	if a.uncounted {
		return inconclusive
	}
	p.breaker.record(a.end, a.permit, v)
	switch v {
	case success:
		p.lastAnswer = a.end
		p.budget.earn(a.end)
		p.throttle.accepted(a.end, c.level)
	case refusal:
		if !a.result.OutOfTime {
			p.lastAnswer = a.end
		}
		if c.cohort < a.result.Cutoff {
			// The throttle holds back calls by chance, which would split up tasks.
			p.throttle.lastRefusal = a.end
		} else {
			p.throttle.refused(a.end, c.level, a.result.RetryAfter)
		}
	}
	return v
}

// finish completes the record of an attempt that has just returned its result.
func (c *callInfo) finish(a *attempt, result Result) {
	a.end, a.result = time.Now(), result
	if result.Outcome == Answered {
		return
	}
	due := a.Due.Add(result.Excluded)
	if !a.Deadline.IsZero() && a.Deadline.Before(due) {
		due = a.Deadline
	}
	switch c.ctx.Err() {
	case context.Canceled:
		a.canceled = true
	case context.DeadlineExceeded:
		due = a.end
	}
	a.allowed = due.Sub(a.start) - result.Excluded

	// A dependency that was told the timeout gives up just before it ends, with
	// an error of its own choosing.
	if !result.Stream && due.Sub(a.end) <= a.allowed/20+time.Millisecond {
		a.result.OutOfTime = true
	}
	a.result.RetryAfter = max(result.RetryAfter, 0)
	a.result.Final = result.Final || isCertificateError(result.Err)
}
