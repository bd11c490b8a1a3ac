// Package wire holds the names that Headgate puts on the wire, for servers and
// callers alike. Header names are in canonical form; gRPC metadata uses the
// same names in lower case.
package wire

import "context"

// Request headers.
const (
	Priority         = "X-Request-Priority"
	Cohort           = "X-Request-Cohort"
	Timeout          = "X-Request-Timeout-Ms"
	ConnectTimeout   = "Connect-Timeout-Ms"
	GRPCTimeout      = "Grpc-Timeout"
	EnvoyTimeout     = "X-Envoy-Expected-Rq-Timeout-Ms"
	Attempt          = "X-Request-Attempt"          // 1 on the first attempt
	EnvoyAttempt     = "X-Envoy-Attempt-Count"      // 1 on the first attempt
	PreviousAttempts = "Grpc-Previous-Rpc-Attempts" // absent on the first attempt, then 1
	RequestStart     = "X-Request-Start"
)

// Response headers.
const (
	RetryAfter   = "Retry-After"
	RetryAfterMs = "Retry-After-Ms"
	Pushback     = "Grpc-Retry-Pushback-Ms"
	Cutoff       = "X-Admission-Cutoff"  // the lowest cohort that is let in
	Refused      = "X-Admission-Refused" // proof that the handler never ran; holds the reason
)

// RefusedDomain marks the gRPC form of [Refused]: a google.rpc.ErrorInfo status
// detail with this domain, whose Reason is the reason word.
const RefusedDomain = "admission.headgate"

// PermitKey is the context key of a request's *admission.Permit.
type PermitKey struct{}

type attemptKey struct{}

// WithAttempt records in ctx which attempt the request being served is.
func WithAttempt(ctx context.Context, attempt int) context.Context {
	return context.WithValue(ctx, attemptKey{}, attempt)
}

// AttemptFrom returns which attempt the request being served is, counting from 1.
func AttemptFrom(ctx context.Context) int {
	attempt, _ := ctx.Value(attemptKey{}).(int)
	return max(attempt, 1)
}
