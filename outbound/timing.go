package outbound

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/headgate-go/headgate/deadline"
	"github.com/headgate-go/headgate/internal/wire"
)

const (
	// noTimeout outlasts any call, and is far from overflow.
	noTimeout = 10 * 365 * 24 * time.Hour

	maxHeadroom  = time.Second
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 10 * time.Second
)

// timeouts are a policy's limits on time.
type timeouts struct {
	attempt, call       time.Duration // for a caller that has no deadline
	maxAttempt, maxCall time.Duration // for one that has
}

func newTimeouts(cfg Config) timeouts {
	attempt, call := min(cfg.AttemptTimeout, noTimeout), min(cfg.CallTimeout, noTimeout)
	t := timeouts{maxAttempt: cmp.Or(attempt, noTimeout), maxCall: cmp.Or(call, noTimeout)}
	t.call = cmp.Or(call, max(defaultCallTimeout, 2*attempt))
	t.attempt = min(cmp.Or(attempt, defaultAttemptTimeout), t.call)
	return t
}

// callLimits are one call's limits on time.
type callLimits struct {
	total, attempt time.Duration
	deadline       time.Time // the caller's, less the headroom; zero for none
	toDeadline     bool      // total is all that the context's deadline allows
}

// forCall returns the limits for a call that starts now. It keeps some headroom
// for the caller, to fall back or to report the failure in.
func (t *timeouts) forCall(ctx context.Context, now time.Time) callLimits {
	defaults := callLimits{total: t.call, attempt: t.attempt}
	own, ok := ctx.Deadline()
	if !ok {
		own = time.Time{}
	}
	due := deadline.Earliest(own, wire.AnswerDue(ctx))
	if !ok && due.IsZero() {
		return defaults
	}
	left := max(due.Sub(now), 0)
	left -= min(left/10, maxHeadroom)

	limits := callLimits{total: t.maxCall, attempt: t.maxAttempt}
	// An untrusted caller's timeout can only shorten the defaults.
	if left > t.attempt && wire.IsUntrustedDeadline(ctx, due) {
		if limits = defaults; left > t.call {
			return limits
		}
	}
	limits.toDeadline = due.Equal(own) && left <= limits.total
	limits.total, limits.deadline = min(left, limits.total), now.Add(left)
	return limits
}

// backoff draws the wait before retry number n, counting from 1. It is never
// shorter than the hint, and takes at most half of the time that the hint
// leaves, so that the retry has the other half.
func backoff(n int, hint, left time.Duration) time.Duration {
	bound := min(firstBackoff<<min(n-1, 10), maxBackoff)
	// Callers that were given one long hint would otherwise return together.
	bound = max(bound, min(hint/2, maxBackoff))
	return hint + rand.N(min(bound, (left-hint)/2)+1)
}

// sleep returns early if ctx ends.
func sleep(ctx context.Context, wait time.Duration) {
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
}
