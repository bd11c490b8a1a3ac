package otelheadgate_test

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric/noop"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop/grpc_testing"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/decision"
	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/otelheadgate"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

func newController(t *testing.T, config admission.Config) *admission.Controller {
	config.Logger = slog.New(slog.DiscardHandler)
	ctrl, err := admission.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { ctrl.Close() })
	return ctrl
}

func newPolicy(t *testing.T, name string) *outbound.Policy {
	policy, err := outbound.New(outbound.Config{Name: name, Internal: true, AttemptTimeout: 20 * time.Second, OnCall: otelheadgate.OnCall})
	require.NoError(t, err)
	return policy
}

// A rig traces a server that refuses the first attempt and admits the next.
type rig struct {
	ctrl       *admission.Controller
	onDecision func(context.Context, decision.Record)
	spans      *tracetest.SpanRecorder
	provider   trace.TracerProvider
}

func newRig(t *testing.T) *rig {
	r := &rig{ctrl: newController(t, admission.Config{}), spans: tracetest.NewSpanRecorder()}
	r.provider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	telemetry, err := otelheadgate.New(noop.NewMeterProvider(), r.ctrl)
	require.NoError(t, err)
	undo := r.ctrl.RefuseAll(admission.QueueFull)
	r.onDecision = func(ctx context.Context, record decision.Record) {
		telemetry.OnDecision(ctx, record)
		undo()
	}
	return r
}

// ours gives Headgate's attributes as text, in the order of their keys.
func ours(attrs []attribute.KeyValue) string {
	set := attribute.NewSet(attrs...)
	var parts []string
	for _, a := range set.ToSlice() {
		if name, ok := strings.CutPrefix(string(a.Key), "headgate."); ok && name != "wait" {
			parts = append(parts, name+"="+a.Value.String())
		}
	}
	return strings.Join(parts, " ")
}

// expect checks that exactly these spans were started, and their attributes and events.
func (r *rig) expect(t *testing.T, want ...string) {
	require.Eventually(t, func() bool { return len(r.spans.Ended()) >= len(want) }, 30*time.Second, time.Millisecond)
	var got []string
	for _, span := range r.spans.Started() {
		line := span.SpanKind().String() + ": " + ours(span.Attributes())
		for _, event := range span.Events() {
			line += event.Name + " " + ours(event.Attributes)
		}
		if span.SpanKind() == trace.SpanKindServer {
			attrs := attribute.NewSet(span.Attributes()...)
			assert.True(t, attrs.HasValue("headgate.wait"))
		}
		got = append(got, line)
	}
	assert.ElementsMatch(t, want, got)
}

func TestSpansOfOtelhttp(t *testing.T) {
	r := newRig(t)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /items/{id}", func(http.ResponseWriter, *http.Request) {})
	guard := httpmw.New(r.ctrl, httpmw.Config{OnDecision: r.onDecision, Trusted: func(*http.Request) bool { return true }})
	server := httptest.NewServer(otelhttp.NewHandler(guard(mux), "shop", otelhttp.WithTracerProvider(r.provider)))
	defer server.Close()
	client := http.Client{Transport: otelhttp.NewTransport(httpmw.NewTransport(newPolicy(t, "stock"), nil), otelhttp.WithTracerProvider(r.provider))}

	request, err := http.NewRequestWithContext(priority.NewContext(t.Context(), priority.Critical), http.MethodGet, server.URL+"/items/7", nil)
	require.NoError(t, err)
	response, err := client.Do(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	r.expect(t,
		"client: attempts=2 dependency=stock priority=critical result=answered",
		"server: attempt=1 priority=critical reason=queue_full result=refused route=GET /items/{id}",
		"server: attempt=2 priority=critical result=admitted route=GET /items/{id}")
}

type emptyService struct {
	grpc_testing.UnimplementedTestServiceServer
}

func (emptyService) EmptyCall(_ context.Context, request *grpc_testing.Empty) (*grpc_testing.Empty, error) {
	return request, nil
}

func TestSpansOfOtelgrpc(t *testing.T) {
	const refusedSpan = "server: attempt=1 priority=critical reason=queue_full result=refused route=/grpc.testing.TestService/EmptyCall"
	for name, c := range map[string]struct{ tap, trusted, refusalHasSpan bool }{
		"with the tap":                  {tap: true},
		"trusted caller passes the tap": {tap: true, trusted: true, refusalHasSpan: true},
		"interceptors only":             {trusted: true, refusalHasSpan: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			want := []string{
				"internal: headgate.call attempts=2 dependency=stock priority=critical result=answered",
				"client: attempt=1 priority=critical reason=queue_full result=refused",
				"client: attempt=2 priority=critical",
			}
			admittedSpan := "server: attempt=1 priority=normal result=admitted route=/grpc.testing.TestService/EmptyCall"
			if c.trusted {
				admittedSpan = "server: attempt=2 priority=critical result=admitted route=/grpc.testing.TestService/EmptyCall"
			}
			if want = append(want, admittedSpan); c.refusalHasSpan {
				want = append(want, refusedSpan)
			}
			config := grpcmw.Config{OnDecision: r.onDecision, Trusted: func(context.Context) bool { return c.trusted }}
			options := grpcmw.ServerOptions(r.ctrl, config)
			if !c.tap {
				options = []grpc.ServerOption{grpc.ChainUnaryInterceptor(grpcmw.UnaryServerInterceptor(r.ctrl, config))}
			}
			server := grpc.NewServer(append(options, grpc.StatsHandler(otelgrpc.NewServerHandler(otelgrpc.WithTracerProvider(r.provider))))...)
			grpc_testing.RegisterTestServiceServer(server, emptyService{})
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			go func() { _ = server.Serve(listener) }()
			defer server.Stop()
			conn, err := grpc.NewClient(listener.Addr().String(), append(grpcmw.DialOptions(newPolicy(t, "stock")),
				grpc.WithTransportCredentials(insecure.NewCredentials()),
				grpc.WithStatsHandler(otelheadgate.ClientHandler(otelgrpc.NewClientHandler(otelgrpc.WithTracerProvider(r.provider)))))...)
			require.NoError(t, err)
			defer conn.Close()

			ctx, task := r.provider.Tracer("test").Start(priority.NewContext(t.Context(), priority.Critical), "task")
			_, err = grpc_testing.NewTestServiceClient(conn).EmptyCall(ctx, new(grpc_testing.Empty))
			require.NoError(t, err)
			task.End()
			r.expect(t, want...)
		})
	}
}

func TestEachFailedCallIsAnEventOfItsOwn(t *testing.T) {
	r, policy := newRig(t), newPolicy(t, "bank")
	ctx, task := r.provider.Tracer("test").Start(t.Context(), "task")
	charge := func(context.Context) (int, error) { return 0, assert.AnError }
	_, err := outbound.Do(ctx, policy, outbound.Write, charge)
	require.Error(t, err)
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	_, err = outbound.Do(ctx, policy, outbound.Write, charge)
	require.Error(t, err)
	task.End()
	r.expect(t, "internal: headgate.call attempts=1 dependency=bank priority=normal reason=failed result=outcome_unknown"+
		"headgate.call attempts=0 dependency=bank priority=normal reason=canceled result=not_sent")
}
