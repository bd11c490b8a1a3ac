package wire

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Names that only callers and their fallbacks use.
const (
	// TimeoutScope, with the value [UntilHeaders], says that [Timeout] is the time
	// for the response to begin: a body under way may take longer.
	TimeoutScope = "X-Request-Timeout-Scope"
	UntilHeaders = "headers"

	// IdempotencyKey makes a write safe to repeat.
	IdempotencyKey = "Idempotency-Key"

	// Degraded is a response header with the label of a substitute value.
	Degraded = "X-Degraded"
)

// HopHeaders are the request headers that describe one hop. A caller never
// forwards them: a proxy would pass on a stranger's claims as its own, and even
// honest ones are out of date.
var HopHeaders = [...]string{Priority, Cohort, Attempt, Timeout, TimeoutScope, RequestStart, EnvoyTimeout, EnvoyAttempt, PreviousAttempts}

// MaxHint stands for any longer hint. It is past every sensible deadline, and
// far from overflow.
const MaxHint = 365 * 24 * time.Hour

// Hint returns how long an HTTP response asks its caller to stay away, given the
// values of [RetryAfterMs] and [RetryAfter]. It is zero if both are absent or
// garbled.
func Hint(ms, retryAfter string, now time.Time) time.Duration {
	if hint, ok := parseHint(ms, time.Millisecond); ok {
		return hint
	}
	if hint, ok := parseHint(retryAfter, time.Second); ok {
		return hint
	}
	if date, err := http.ParseTime(strings.TrimSpace(retryAfter)); err == nil {
		return min(max(date.Sub(now), 0), MaxHint)
	}
	return 0
}

// PushbackHint reads the values of [Pushback]. As gRPC specifies, one that is
// negative, garbled or repeated forbids a retry.
func PushbackHint(values []string) (hint time.Duration, retry bool) {
	switch len(values) {
	case 0:
		return 0, true
	case 1:
		return parseHint(values[0], time.Millisecond)
	default:
		return 0, false
	}
}

// parseHint accepts fractions, which some servers send, and rounds them up.
func parseHint(text string, unit time.Duration) (time.Duration, bool) {
	text = strings.TrimSpace(text)
	if text == "" || strings.Trim(text, "0123456789.") != "" {
		return 0, false
	}
	n, err := strconv.ParseFloat(text, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0, false
	}
	return time.Duration(math.Ceil(min(n*float64(unit), float64(MaxHint)))), true
}

// OutOfTime reports whether the reason of a refusal blames the caller's timeout.
func OutOfTime(reason string) bool { return reason == "expired" || reason == "doomed" }

// IsKey reports whether a value of [IdempotencyKey], bare or quoted, holds a key.
func IsKey(value string) bool { return strings.Trim(value, "\" \t") != "" }

// ResponseFailure is the cause of a failure that came as an HTTP response, which
// would have been no error at all without the policy.
type ResponseFailure string

func (f ResponseFailure) Error() string { return string(f) }
