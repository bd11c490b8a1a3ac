package otelheadgate

import (
	"context"
	"errors"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/protobuf/proto"

	"github.com/headgate-go/headgate/decision"
	"github.com/headgate-go/headgate/internal/series"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

const (
	resultKey     = attribute.Key("headgate.result")
	reasonKey     = attribute.Key("headgate.reason")
	priorityKey   = attribute.Key("headgate.priority")
	routeKey      = attribute.Key("headgate.route")
	waitKey       = attribute.Key("headgate.wait")
	attemptKey    = attribute.Key("headgate.attempt")
	attemptsKey   = attribute.Key("headgate.attempts")
	dependencyKey = attribute.Key("headgate.dependency")
)

// OnDecision is for the field of that name in httpmw.Config and grpcmw.Config.
// It puts the decision on the request's span, and records its wait in the queue.
func (t *Telemetry) OnDecision(ctx context.Context, r decision.Record) {
	if r.Wait > 0 && t.waits != nil {
		t.waits.Record(ctx, r.Wait.Seconds())
	}
	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() {
		return
	}
	span.SetAttributes(resultKey.String(r.Result()), priorityKey.String(r.Priority.String()),
		routeKey.String(series.LabelValue(r.Route)), waitKey.Float64(r.Wait.Seconds()), attemptKey.Int(r.Attempt))
	if r.Refused {
		span.SetAttributes(reasonKey.String(r.Reason.String()))
	}
}

// OnCall is for the field of that name in [outbound.Config]. If the call has a
// client span around it, as when otelhttp's transport wraps Headgate's, that span
// gets the attributes. Any other span may cover many calls, so it gets them as
// an event named "headgate.call".
func OnCall(ctx context.Context, call outbound.CallReport) {
	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() {
		return
	}
	attrs := []attribute.KeyValue{
		dependencyKey.String(call.Dependency), priorityKey.String(priority.FromContext(ctx).String()), attemptsKey.Int(call.Attempts),
	}
	switch failure := call.Failure; {
	case failure == nil:
		attrs = append(attrs, resultKey.String("answered"))
	case errors.Is(failure, outbound.ErrNotSent):
		attrs = append(attrs, resultKey.String("not_sent"), reasonKey.String(failure.Reason.String()))
	default:
		attrs = append(attrs, resultKey.String("outcome_unknown"), reasonKey.String(failure.Reason.String()))
	}
	// The API does not tell a span's kind, but the SDK's spans have this method.
	if s, ok := span.(interface{ SpanKind() trace.SpanKind }); ok && s.SpanKind() == trace.SpanKindClient {
		span.SetAttributes(attrs...)
	} else {
		span.AddEvent("headgate.call", trace.WithAttributes(attrs...))
	}
}

// ClientHandler wraps otelgrpc.NewClientHandler(), which makes a span for each
// attempt. That span gets the priority, the attempt's number if the dependency is
// Internal, and the server's reason if it refused the attempt. This is the only
// span of a call that the server refuses in its tap.
func ClientHandler(tracing stats.Handler) stats.Handler { return clientHandler{tracing} }

type clientHandler struct{ stats.Handler }

func (h clientHandler) HandleRPC(ctx context.Context, event stats.RPCStats) {
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		switch event := event.(type) {
		case *stats.Begin:
			annotateAttempt(ctx, span)
		case *stats.InTrailer:
			// Not End, whose error is nil if the refusal came before the
			// request had been written.
			annotateRefusal(span, event.Trailer)
		}
	}
	h.Handler.HandleRPC(ctx, event)
}

func annotateAttempt(ctx context.Context, span trace.Span) {
	span.SetAttributes(priorityKey.String(priority.FromContext(ctx).String()))
	md, _ := metadata.FromOutgoingContext(ctx)
	for _, value := range md.Get(wire.Attempt) {
		if n, err := strconv.Atoi(value); err == nil {
			span.SetAttributes(attemptKey.Int(n))
		}
	}
}

func annotateRefusal(span trace.Span, trailer metadata.MD) {
	var answer status.Status
	if encoded := trailer["grpc-status-details-bin"]; len(encoded) != 1 || proto.Unmarshal([]byte(encoded[0]), &answer) != nil {
		return
	}
	for _, detail := range answer.GetDetails() {
		var info errdetails.ErrorInfo
		if detail.UnmarshalTo(&info) == nil && info.GetDomain() == wire.RefusedDomain {
			span.SetAttributes(resultKey.String("refused"), reasonKey.String(info.GetReason()))
		}
	}
}
