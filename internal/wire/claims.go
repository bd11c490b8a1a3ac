package wire

import (
	"strconv"
	"strings"
	"time"

	"github.com/headgate-go/headgate/deadline"
	"github.com/headgate-go/headgate/priority"
)

// Claims is what a request's headers say about it, before anyone is believed.
// Of several values for one thing, the one that asks for least counts.
type Claims struct {
	Priority    priority.Level
	HasPriority bool
	Cohort      priority.Cohort
	// Timeout is the time that the caller has left.
	Timeout Timespan
	// AnswerTimeout is how long the caller waits for the start of an answer,
	// if it has said that the rest may take longer.
	AnswerTimeout Timespan
	// ProxyTimeout is how long Envoy waits for the start of an answer.
	ProxyTimeout Timespan
	// ContextDeadline is set by a gRPC server if the context's deadline is the
	// caller's grpc-timeout, which is not in the metadata.
	ContextDeadline bool
	// Attempt counts from 1; it is 0 if no header gives it.
	Attempt int
	// Resent is set if a proxy or gRPC itself may have sent the request before.
	// The caller knows nothing of that attempt, which may have run.
	Resent bool
	// Start is the value of X-Request-Start.
	Start string
}

// Timespan is a duration that may be absent.
type Timespan struct {
	Left time.Duration
	Set  bool
}

func (t *Timespan) shorten(left time.Duration, ok bool) {
	if ok && (!t.Set || left < t.Left) {
		*t = Timespan{left, true}
	}
}

// maxAttempt keeps a hostile count from overflowing as it travels on.
const maxAttempt = 1000

// ReadClaims reads HTTP headers or gRPC metadata. Malformed timeouts are left
// out. One pass over a request's few headers is cheaper than ten look-ups.
func ReadClaims(header map[string][]string) (c Claims) {
	var ours Timespan
	scope := &c.Timeout
	for name, values := range header {
		if len(name) < len(GRPCTimeout) {
			continue
		}
		switch name {
		case Priority, "x-request-priority":
			each(values, c.lowerPriority)
		case Cohort, "x-request-cohort":
			c.Cohort = LowestCohort(values)
		case Timeout, "x-request-timeout-ms":
			each(values, func(v string) { ours.shorten(deadline.ParseMillis(v)) })
		case TimeoutScope: // HTTP only
			if len(values) == 1 && strings.EqualFold(values[0], UntilHeaders) {
				scope = &c.AnswerTimeout
			}
		case ConnectTimeout, "connect-timeout-ms":
			each(values, func(v string) { c.Timeout.shorten(deadline.ParseMillis(v)) })
		case GRPCTimeout: // gRPC servers take it out of the metadata themselves
			each(values, func(v string) { c.Timeout.shorten(deadline.ParseGRPC(v)) })
		case EnvoyTimeout, "x-envoy-expected-rq-timeout-ms":
			each(values, func(v string) {
				left, ok := deadline.ParseMillis(v)
				c.ProxyTimeout.shorten(left, ok && left > 0) // Envoy's 0 means no limit
			})
		case Attempt, "x-request-attempt":
			each(values, func(v string) { c.countAttempt(v, 0) })
		case EnvoyAttempt, "x-envoy-attempt-count":
			each(values, func(v string) { c.Resent = !c.countAttempt(v, 0) || c.Resent })
		case PreviousAttempts, "grpc-previous-rpc-attempts":
			each(values, func(v string) { c.Resent = !c.countAttempt(v, 1) || c.Resent })
		case RequestStart, "x-request-start":
			// A proxy that appends puts its own stamp after the caller's.
			each(values, func(v string) { c.Start = v })
		}
	}
	scope.shorten(ours.Left, ours.Set)
	return c
}

// each visits the values of a header, which a proxy may have joined by commas.
func each(values []string, visit func(string)) {
	for _, rest := range values {
		for rest != "" {
			var value string
			value, rest, _ = strings.Cut(rest, ",")
			if value = strings.TrimSpace(value); value != "" {
				visit(value)
			}
		}
	}
}

func (c *Claims) lowerPriority(name string) {
	if level, _ := priority.Parse(name); !c.HasPriority || level < c.Priority {
		c.Priority, c.HasPriority = level, true
	}
}

// countAttempt notes attempt number value+offset, and reports whether that is
// plainly the first. A garbled count may hide an earlier attempt.
func (c *Claims) countAttempt(value string, offset int) (first bool) {
	n, err := strconv.Atoi(value)
	if err != nil || n < 0 {
		return false
	}
	attempt := min(n, maxAttempt-offset) + offset
	c.Attempt = max(c.Attempt, attempt)
	return attempt == 1
}
