package grpcmw

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/deadline"
	"github.com/headgate-go/headgate/internal/serve"
	"github.com/headgate-go/headgate/internal/wire"
)

// refusalAnswer is a refusal, ready to send.
type refusalAnswer struct {
	err      error
	hint     time.Duration
	pushback metadata.MD // nil without a hint
}

var (
	refusalAnswers serve.Answers[refusalAnswer]
	cutoffName     = strings.ToLower(wire.Cutoff)
	doNotRetry     = metadata.Pairs(wire.Pushback, "-1")
)

func answerTo(r serve.Refusal) *refusalAnswer { return refusalAnswers.Get(r, newRefusalAnswer) }

func newRefusalAnswer(r serve.Refusal) *refusalAnswer {
	code := codes.Unavailable
	switch {
	case r.Throttle:
		code = codes.ResourceExhausted
	case r.Reason == admission.Expired:
		code = codes.DeadlineExceeded
	case r.Reason == admission.Canceled:
		code = codes.Canceled
	}
	a := &refusalAnswer{hint: r.Hint}
	var details []protoadapt.MessageV1
	if r.Proof {
		details = append(details, &errdetails.ErrorInfo{Domain: wire.RefusedDomain, Reason: r.Reason.String()})
	}
	if r.Hint > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(r.Hint)})
		a.pushback = metadata.Pairs(wire.Pushback, strconv.Itoa(int(r.Hint.Milliseconds())))
	}
	refusal := admission.Refusal{Reason: r.Reason}
	a.err = withDetails(status.New(code, refusal.Error()), details...).Err()
	return a
}

// withDetails adds details of ours, which always encode, to a status other than OK.
func withDetails(s *status.Status, details ...protoadapt.MessageV1) *status.Status {
	if detailed, err := s.WithDetails(details...); err == nil {
		return detailed
	}
	return s
}

// trailer returns the pushback for gRPC's own retries. They sleep it out even
// past their deadline, so a hopeless wait is sent as "do not retry".
func (a *refusalAnswer) trailer(ctx context.Context, due time.Time) metadata.MD {
	own, _ := ctx.Deadline()
	if due = deadline.Earliest(due, own); !due.IsZero() && time.Until(due) <= a.hint {
		return doNotRetry
	}
	return a.pushback
}

// withoutProof removes from a handler's error what says that the call never
// ran. The handler has run, so that came from the refusal of a dependency.
func withoutProof(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	s := status.Convert(err)
	p := s.Proto()
	hadProof := slices.ContainsFunc(p.GetDetails(), isProofDetail)
	if hadProof {
		p.Details = slices.DeleteFunc(p.Details, isProofDetail)
		s = status.FromProto(p)
	}
	if len(p.GetDetails()) == 0 && trailerHoldsProof(ctx) {
		// A trailer cannot be taken back, but grpc-go replaces this one when the
		// status has details of its own.
		return withDetails(s, &emptypb.Empty{}).Err()
	}
	if hadProof {
		return s.Err()
	}
	return err
}

func isProofDetail(detail *anypb.Any) bool {
	var info errdetails.ErrorInfo
	return detail.MessageIs(&info) && detail.UnmarshalTo(&info) == nil && info.GetDomain() == wire.RefusedDomain
}

// trailerHoldsProof reports whether the handler has copied the trailers of a
// dependency's refusal, as proxies do.
func trailerHoldsProof(ctx context.Context) bool {
	stream, ok := grpc.ServerTransportStreamFromContext(ctx).(interface{ Trailer() metadata.MD })
	return ok && slices.ContainsFunc(stream.Trailer()[serve.StatusDetails], func(details string) bool {
		return strings.Contains(details, wire.RefusedDomain)
	})
}

func outcomeOf(err error) admission.Outcome { return serve.OutcomeOfGRPC(int(status.Code(err))) }
