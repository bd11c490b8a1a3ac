package admission

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

// ErrRefused matches, through [errors.Is], every error that a [Controller]
// gives in place of a permit. Use [errors.As] with a *[Refusal] for the reason.
var ErrRefused = errors.New("admission: refused")

// Reason says why a request was refused. Errors, headers, metrics and reports
// all use the word that String returns.
type Reason uint8

// The reasons.
const (
	QueueTimeout Reason = iota // it waited, or would have waited, as long as it may
	QueueFull                  // the queue had no place for it, or a higher request took its place
	CPU                        // it has low priority and the CPU is above the threshold
	Expired                    // its deadline has passed
	Doomed                     // the server is overloaded and it has less time left than its route needs
	Canceled                   // its caller has left
	Closed                     // the controller is closed
	Memory                     // the process is near its memory allowance
)

// ReasonCount is the number of reasons; they run from 0 to ReasonCount-1.
const ReasonCount = engine.ReasonCount

// String returns the reason's word, such as "queue_full".
func (r Reason) String() string {
	return [ReasonCount]string{
		"queue_timeout", "queue_full", "cpu", "expired", "doomed", "canceled", "closed", "memory",
	}[min(r, ReasonCount-1)]
}

// refusal returns the error for a refused request. Its hint is spread evenly
// from half to one and a half times the middle, so that callers who were
// refused together do not come back together.
func (g *group) refusal(reason engine.Reason, cutoff priority.Cohort) error {
	middle := time.Duration(g.hint.Load())
	return &Refusal{Reason: Reason(reason - 1), RetryAfter: middle/2 + rand.N(middle), Cutoff: cutoff}
}

// Refusal is the error for a request that was not admitted: none of its work
// has been done. Besides [ErrRefused], an expired one matches
// [context.DeadlineExceeded] and a canceled one [context.Canceled].
type Refusal struct {
	Reason Reason
	// RetryAfter is how long the caller should stay away. It is jittered, and
	// longer in a deeper overload.
	RetryAfter time.Duration
	// Cutoff is as for [Permit.Cutoff]. Screen leaves it zero.
	Cutoff priority.Cohort
}

func (r *Refusal) Error() string { return ErrRefused.Error() + ": " + r.Reason.String() }

// Is reports whether the refusal matches target.
func (r *Refusal) Is(target error) bool {
	return target == ErrRefused ||
		(r.Reason == Expired && target == context.DeadlineExceeded) ||
		(r.Reason == Canceled && target == context.Canceled)
}
