package outbound

import (
	"context"
	"time"

	"github.com/headgate-go/headgate/priority"
)

// Effect says what a call does to the dependency, which decides when it may be
// retried and when a fallback may stand in for it.
type Effect uint8

// The effects, from the least to the most forgiving.
const (
	// Write, the zero value, must not happen twice. It is retried, or replaced by
	// a fallback, only while it is certain that it never ran.
	Write Effect = iota
	// Idempotent is a write that is safe to repeat, by nature or through an
	// idempotency key. No fallback replaces it once it may have run.
	Idempotent
	// Read changes nothing.
	Read
)

// Call describes a call to [Policy.Run].
type Call struct {
	Effect Effect
	// Once forbids retries, for a request that cannot be produced again.
	Once bool
	// Continued says that an earlier exchange of the same operation reached the
	// dependency, as with a redirect. The call never reports [ErrNotSent].
	Continued bool
	// Hold, if set, takes over the call's place in the bulkhead. The adapter must
	// release it, whatever Run returns.
	Hold *Hold
	// Target, if set, lets the policy hold back calls below a [Result.Cutoff].
	Target Target
	// Hedge, if set, makes an attempt on another goroutine while the first is still
	// under way. Both must use [Attempt.OnLoss]. If the hedge's result is the one
	// that counts, Run calls adopt once both have returned. Otherwise the adapter
	// discards what the hedge got.
	Hedge func(Attempt) (result Result, adopt func())

	// interruptible says that attempts use OnLoss, though there is no Hedge.
	interruptible bool
}

// Attempt is what an adapter needs to know to make one attempt.
type Attempt struct {
	// Number counts from 1. While serving a request that is itself a retry, it
	// carries on from that request's number.
	Number int
	// Cohort is for an Internal dependency. It is the context's, or else drawn for
	// the call.
	Cohort priority.Cohort
	// Timeout is how long the attempt may take to answer, and Due is when that
	// ends. The adapter must enforce it.
	Timeout time.Duration
	Due     time.Time
	// Deadline is the latest that the answer may begin, even if time is excluded
	// (see [Result.Excluded]). It is zero if there is no such limit.
	Deadline time.Time
	// ToDeadline says that Timeout is all the time that the context's deadline
	// allows, so that an answer under way has no longer either.
	ToDeadline bool
	// IdleTimeout is how long a body may make no progress.
	IdleTimeout time.Duration
	// Observe says that the policy only observes. The timeouts are then too long
	// to matter, and should not be passed on to the dependency.
	Observe bool

	lost context.Context // nil unless the attempt may get or be a hedge
}

// OnLoss arranges for cancel to be called, on another goroutine, if the attempt
// is given up in favour of another.
func (a Attempt) OnLoss(cancel func()) {
	if a.lost != nil {
		context.AfterFunc(a.lost, cancel)
	}
}

// Outcome is how far an attempt got.
type Outcome uint8

// The outcomes.
const (
	// Failed, the zero value: there is no definite answer, and it may have run.
	Failed Outcome = iota
	// Answered: the dependency gave a definite answer, which may be a business
	// error.
	Answered
	// Unsent: it is certain that the request never reached the dependency.
	Unsent
	// Refused: the dependency says that it shed the request without running it.
	// Only an Internal one is believed.
	Refused
)

// Result is an adapter's report of one attempt.
type Result struct {
	Outcome Outcome
	// Err is the cause of a failure, or the business error of an answer.
	Err error
	// RetryAfter is the dependency's hint: no retry starts sooner.
	RetryAfter time.Duration
	// Final says that a retry is pointless, or that the dependency forbade one.
	Final bool
	// OutOfTime says that the dependency found the attempt's timeout too short.
	// A timeout on the caller's side needs no flag.
	OutOfTime bool
	// Blameless keeps a failure from counting against the dependency.
	Blameless bool
	// Overloaded says that the dependency asked for fewer calls, as with a 429,
	// but did not prove that this one never ran. Like [Refused], it drives the
	// throttle and is no fault to the breaker.
	Overloaded bool
	// Cutoff is the lowest cohort that an Internal dependency says it lets in, or 0.
	Cutoff priority.Cohort
	// Stream says that the dependency may rightly be silent for any time.
	Stream bool
	// Excluded is how much of the attempt was not spent waiting for the dependency,
	// as with an upload. The adapter may extend the timeout by as much.
	Excluded time.Duration
}

func (r *Result) reason() Reason {
	switch {
	case r.OutOfTime:
		return ReasonTimeout
	case r.Outcome == Refused, r.Overloaded:
		return ReasonRefused
	default:
		return ReasonFailed
	}
}
