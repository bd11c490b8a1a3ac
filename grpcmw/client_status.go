package grpcmw

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
)

var clientPushbackName = strings.ToLower(wire.Pushback)

// clientAttempt gathers gRPC's account of one attempt.
type clientAttempt struct {
	internal bool
	// finishes counts the RPCs that ended. It is 1 unless an inner interceptor
	// answered by itself, or made several. The other fields are set before it.
	finishes atomic.Int32
	peer     peer.Peer // gRPC overwrites it if a stream was opened on some connection
	trailer  metadata.MD
	ending   atomic.Pointer[error] // how a stream ended, once it has
}

// noPeer marks a peer that gRPC has not filled in. A nil address cannot, because
// a custom dialer's connection may have none.
var noPeer net.Addr = new(net.UnixAddr)

func (a *clientAttempt) watch(opts []grpc.CallOption) []grpc.CallOption {
	a.peer.Addr = noPeer
	return append(slices.Clip(opts), grpc.Peer(&a.peer), grpc.Trailer(&a.trailer),
		grpc.OnFinish(func(error) { a.finishes.Add(1) }))
}

// judge never infers from a status code that a call did not run: a handler can
// return any of them.
func (a *clientAttempt) judge(err error) outbound.Result {
	if err == nil {
		return outbound.Result{Outcome: outbound.Answered}
	}
	s, result := statusOf(err), outbound.Result{Err: err}
	finishes, reason := a.finishes.Load(), ""
	for _, detail := range s.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			if detail.GetDomain() == wire.RefusedDomain {
				reason = detail.GetReason()
			}
		case *errdetails.RetryInfo:
			result.RetryAfter = min(detail.GetRetryDelay().AsDuration(), wire.MaxHint)
		}
	}
	if finishes == 1 {
		// The middleware's "do not retry" means only that its hint outlasts this
		// attempt. The call may well have the time.
		pushback, retry := wire.PushbackHint(a.trailer[clientPushbackName])
		result.RetryAfter, result.Final = max(result.RetryAfter, pushback), !retry && reason == ""
	}
	result.OutOfTime = s.Code() == codes.DeadlineExceeded || wire.OutOfTime(reason)

	switch code := s.Code(); {
	case finishes == 1 && a.peer.Addr == noPeer:
		// Any other code is the caller's own fault, such as invalid metadata.
		own := code != codes.Unavailable && code != codes.DeadlineExceeded
		result.Outcome, result.Final, result.Blameless = outbound.Unsent, own, own
	case reason != "" && (code == codes.Unavailable || code == codes.ResourceExhausted || code == codes.DeadlineExceeded):
		// The proof covers one RPC.
		if result.Overloaded = true; finishes <= 1 {
			result.Outcome = outbound.Refused
		}
	case finishes == 1 && len(a.trailer) == 0 && strings.HasPrefix(s.Message(), "grpc: error while marshaling"):
		// Our own message, such as one with invalid UTF-8. A server that cannot
		// encode its answer uses the same words, but they come with a trailer.
		result.Blameless, result.Final = true, true
	case code == codes.Unavailable, code == codes.DeadlineExceeded, code == codes.Internal, code == codes.Unknown:
	case code == codes.DataLoss:
		result.Final = true
	case code == codes.ResourceExhausted, code == codes.Canceled:
		// A third party's rate limit drives the throttle. An internal service's is
		// one customer's quota, and gRPC uses the same code for a message too large.
		result.Overloaded = code == codes.ResourceExhausted && !a.internal && !strings.Contains(s.Message(), "larger than max")
		result.Blameless, result.Final = !result.Overloaded, result.Final || result.RetryAfter <= 0
	default:
		result.Outcome = outbound.Answered
	}
	return result
}

func statusOf(err error) *status.Status {
	if s, ok := status.FromError(err); ok {
		return s
	}
	return status.FromContextError(err)
}

// clientError is an [outbound.Error] that prints and compares as a gRPC status.
type clientError struct {
	failure *outbound.Error
	status  *status.Status
	text    string
}

func (e *clientError) Error() string              { return e.text }
func (e *clientError) Unwrap() error              { return e.failure }
func (e *clientError) Is(target error) bool       { return errors.Is(e.status.Err(), target) }
func (e *clientError) GRPCStatus() *status.Status { return e.status }

// withStatus gives the policy's error the status of the last attempt, less the
// proof of refusal if that does not hold for the whole call.
func (c *client) withStatus(err error) error {
	failure, ok := errors.AsType[*outbound.Error](err)
	if !ok {
		return err
	}
	var s *status.Status
	switch {
	case failure.Reason == outbound.ReasonCanceled && status.Code(failure.Err) != codes.Canceled:
		s = status.FromContextError(context.Canceled)
	case failure.Reason == outbound.ReasonThrottled && !c.policy.Internal():
		s = status.New(codes.ResourceExhausted, failure.Error())
	case failure.Err == nil:
		s = status.New(codes.Unavailable, failure.Error())
	case failure.Is(outbound.ErrNotSent):
		s = statusOf(failure.Err)
	default:
		s = statusOf(withoutProof(context.Background(), failure.Err))
	}
	text := s.String()
	if failure.Err != nil && status.Code(failure.Err) == s.Code() {
		text = failure.Err.Error() // an inner interceptor may have wrapped the status
	}
	return &clientError{failure, s, text}
}
