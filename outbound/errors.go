package outbound

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/headgate-go/headgate/internal/wire"
)

// Every [Error] matches exactly one of these through [errors.Is]. A definite
// answer, such as a declined card, matches neither.
var (
	// ErrNotSent means that the dependency did none of the work: no attempt
	// reached it, or it is Internal and proved that it refused those that did.
	ErrNotSent = errors.New("not sent")
	// ErrOutcomeUnknown means that some attempt may have run.
	ErrOutcomeUnknown = errors.New("outcome unknown")
)

// Reason says what ended a failed call. Errors, metrics and labels all use the
// word that String returns.
type Reason uint8

// The reasons.
const (
	ReasonFailed       Reason = iota // the dependency failed or could not be reached
	ReasonTimeout                    // time ran out
	ReasonRefused                    // the dependency shed the call, or limited its rate
	ReasonCanceled                   // the caller left
	ReasonBreakerOpen                // the circuit breaker allowed no attempt, or no further one
	ReasonBulkheadFull               // too many calls were in flight
	// Deprecated: No call ends with this reason. One that could not be retried
	// reports why its attempt failed, and is counted in [Stats.RetriesDenied].
	ReasonBudgetEmpty
	ReasonThrottled // the dependency is refusing such calls, so this one was held back
)

// ReasonCount is the number of reasons; they run from 0 to ReasonCount-1.
const ReasonCount = 8

// String returns the reason's word, such as "breaker_open".
func (r Reason) String() string {
	return [ReasonCount]string{
		"failed", "timeout", "refused", "canceled", "breaker_open", "bulkhead_full", "budget_empty", "throttled",
	}[min(r, ReasonCount-1)]
}

// MarshalText returns the reason's word.
func (r Reason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

func reasonOf(err error) Reason {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return ReasonTimeout
	case errors.Is(err, context.Canceled):
		return ReasonCanceled
	default:
		return ReasonFailed
	}
}

// isCertificateError reports whether either side rejected the other's
// certificate, which a retry would not change. The text is all that is left of
// the cause once gRPC or a database driver has passed it on.
func isCertificateError(err error) bool {
	if err == nil {
		return false
	}
	text := err.Error()
	return strings.Contains(text, "x509: ") || strings.Contains(text, "tls: ") && strings.Contains(text, "certificate")
}

// Error is the error of a call that got no definite answer. [errors.Is] and
// [errors.As] also see Err.
type Error struct {
	Reason Reason
	// RetryAfter is the dependency's hint, or what is left of the breaker's
	// cooldown. It is zero when there is neither.
	RetryAfter time.Duration
	// Err is the last attempt's error. It may be nil if there was no attempt.
	Err error

	policy     *Policy
	effect     Effect
	mayHaveRun bool
}

func (e *Error) outcome() error {
	if e.mayHaveRun {
		return ErrOutcomeUnknown
	}
	return ErrNotSent
}

// Error returns the text of Err, as the call would have without the policy. If
// there would have been no error then, it returns [Error.Detail].
func (e *Error) Error() string {
	if _, ours := e.Err.(wire.ResponseFailure); ours || e.Err == nil { //nolint:errorlint // not an inner call's
		return e.Detail()
	}
	return e.Err.Error()
}

// Detail describes the failure in full, for a log:
// "cards: timeout (outcome unknown): context deadline exceeded".
func (e *Error) Detail() string {
	text := fmt.Sprintf("%v (%v)", e.Reason, e.outcome())
	if e.policy != nil {
		text = e.policy.name + ": " + text
	}
	if e.Err != nil {
		text += ": " + e.Err.Error()
	}
	return text
}

// Timeout reports whether the call or its last attempt timed out, as
// [net.Error] does.
func (e *Error) Timeout() bool {
	var cause interface{ Timeout() bool }
	return e.Is(context.DeadlineExceeded) || (errors.As(e.Err, &cause) && cause.Timeout())
}

// Temporary completes [net.Error].
func (e *Error) Temporary() bool {
	var cause interface{ Temporary() bool }
	return e.Timeout() || (errors.As(e.Err, &cause) && cause.Temporary())
}

// Is reports whether the error matches target.
//
// Is and As stand in for Unwrap, which would let the [ErrNotSent] of a call made
// inside this one pass for this call's own.
func (e *Error) Is(target error) bool {
	switch {
	case target == ErrNotSent, target == ErrOutcomeUnknown:
		return target == e.outcome()
	case target == context.DeadlineExceeded && e.Reason == ReasonTimeout,
		target == context.Canceled && e.Reason == ReasonCanceled:
		return true
	default:
		return errors.Is(e.Err, target)
	}
}

// As finds target in Err.
func (e *Error) As(target any) bool {
	_, isMark := target.(**marked)
	return !isMark && errors.As(e.Err, target)
}
