// Package outbound protects a dependency from its callers, and callers from a
// dependency that is slow or down.
//
// Callers decide whether a hiccup becomes a retry storm. Make one [Policy] for
// each dependency and send every call through it: with httpmw.NewTransport for
// HTTP, grpcmw.DialOptions for gRPC, and [Do] for anything else.
//
// A call passes the bulkhead, the throttle and the circuit breaker, and gets an
// attempt whose timeout comes from the caller's deadline. Faults open the
// breaker; refusals and 429s drive the throttle. A failed attempt is repeated
// only if that is safe, the retry budget has a token, and the wait (exponential,
// with full jitter, after the server's hint) leaves time for it. A slow attempt
// can be hedged from the same budget.
//
// The error of a failed call matches either [ErrNotSent] or
// [ErrOutcomeUnknown]. [Fallback] turns it into a substitute that cannot be
// read without its [Label].
//
// The package does not balance or cache, and no goroutine outlives a call. A
// Policy is safe for concurrent use.
package outbound
