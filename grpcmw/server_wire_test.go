package grpcmw_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/internal/serve/servetest"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

func TestEveryRefusalIsExplainedAndCounted(t *testing.T) {
	for _, install := range []func(*admission.Controller, grpcmw.Config) []grpc.ServerOption{grpcmw.ServerOptions, interceptorsOnly} {
		for _, throttle := range []bool{false, true} {
			ctrl := servetest.Controller(t, 1)
			c := closedSite(t).start(t, install(ctrl, grpcmw.Config{ResourceExhausted: throttle})...)
			tally := map[string]int{}
			for reason := range admission.Reason(admission.ReasonCount) {
				code := codes.Unavailable
				switch {
				case throttle:
					code = codes.ResourceExhausted
				case reason == admission.Expired:
					code = codes.DeadlineExceeded
				case reason == admission.Canceled:
					code = codes.Canceled
				}
				undo := ctrl.RefuseAll(reason)
				for _, err := range []error{c.call(c.with(), ""), c.watch(c.with()).RecvMsg(new(text))} {
					assert.Equal(t, code, status.Code(err), reason)
					assert.Equal(t, "admission: refused: "+reason.String(), status.Convert(err).Message())
					tally[proofIn(err)]++
				}
				undo()
			}
			assert.Len(t, tally, admission.ReasonCount)
			assert.Equal(t, tally, servetest.Tally(ctrl))
		}
	}
}

func TestPushback(t *testing.T) {
	ctrl := servetest.Controller(t, 1)
	servetest.Saturate(t, ctrl)
	c := closedSite(t).start(t, interceptorsOnly(ctrl, grpcmw.Config{})...)

	var header, trailer metadata.MD
	_, hint := detailsOf(c.call(t.Context(), "", grpc.Header(&header), grpc.Trailer(&trailer)))
	assert.Positive(t, hint)
	assert.Equal(t, []string{strconv.Itoa(int(hint.Milliseconds()))}, trailer.Get(wire.Pushback))
	assert.Empty(t, header, "gRPC retries only an answer that is all trailers")

	stream := c.watch(t.Context())
	_, hint = detailsOf(stream.RecvMsg(new(text)))
	assert.Equal(t, []string{strconv.Itoa(int(hint.Milliseconds()))}, stream.Trailer().Get(wire.Pushback))

	require.Error(t, c.call(c.with("x-request-timeout-ms", "1"), "", grpc.Trailer(&trailer)))
	assert.Equal(t, []string{"-1"}, trailer.Get(wire.Pushback), "a wait past the deadline")
}

func TestNoProofAfterGRPCsOwnRetry(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	var charges atomic.Int32
	c := site{
		unary: func(context.Context, string) error {
			charges.Add(1)
			t.Cleanup(ctrl.RefuseAll(admission.QueueFull))
			return status.Error(codes.Unavailable, "charged, then lost the database")
		},
		dial: []grpc.DialOption{grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {
			"maxAttempts": 2, "initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1,
			"retryableStatusCodes": ["UNAVAILABLE"]}}]}`)},
	}.start(t, grpcmw.ServerOptions(ctrl, grpcmw.Config{Trusted: trustAll})...)

	err := c.call(c.with(), "")
	// If the last attempt is refused before its message is out, grpc-go reports EOF
	// in place of the status. So the refusal is read from the server's count.
	require.Error(t, err)
	assert.Equal(t, uint64(1), ctrl.Stats().Refused[priority.Normal.Index()][admission.QueueFull])
	assert.Empty(t, proofIn(err))
	assert.Equal(t, int32(1), charges.Load())
	assert.Equal(t, uint64(1), ctrl.Stats().Retries)
}

func TestNoProofAfterAProxysRetry(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	defer ctrl.RefuseAll(admission.QueueFull)()
	c := closedSite(t).guard(t, ctrl)
	assert.Equal(t, "queue_full", proofIn(c.call(c.with("x-envoy-attempt-count", "1", "x-request-attempt", "2"), "")))
	assert.Empty(t, proofIn(c.call(c.with("x-envoy-attempt-count", "2"), "")))
}

func TestADependencysRefusalIsNotPassedOnAsOurOwn(t *testing.T) {
	full := servetest.Controller(t, 1)
	servetest.Saturate(t, full)
	dependency := closedSite(t).guard(t, full)
	forward := func(ctx context.Context, how string) error {
		var trailer metadata.MD
		err := dependency.call(ctx, "", grpc.Trailer(&trailer))
		switch how {
		case "wrapped":
			return fmt.Errorf("after the charge: %w", err)
		case "in trailers":
			return errors.Join(grpc.SetTrailer(ctx, trailer), status.Error(codes.Unavailable, "queue_full"))
		}
		return err
	}
	s := site{unary: forward, stream: func(stream grpc.ServerStream) error { return forward(stream.Context(), "") }}
	everything := func(context.Context, string) bool { return true }
	bare, guarded := s.start(t), s.guard(t, servetest.Controller(t, 0))
	exempt := s.start(t, grpcmw.ServerOptions(servetest.Controller(t, 0), grpcmw.Config{Exempt: everything})...)

	for _, how := range []string{"as it is", "wrapped", "in trailers"} {
		assert.Equal(t, "queue_full", proofIn(bare.call(bare.with(), how)), "control: %s", how)
		for _, c := range []siteClient{guarded, exempt} {
			err := c.call(c.with(), how)
			assert.Equal(t, codes.Unavailable, status.Code(err), how)
			assert.ErrorContains(t, err, "queue_full", how)
			assert.Empty(t, proofIn(err), how)
		}
	}
	proof, hint := detailsOf(guarded.watch(guarded.with()).RecvMsg(new(text)))
	assert.Empty(t, proof)
	assert.Positive(t, hint, "other details stay")
}

// contextSite hands over the context of each handler.
func contextSite() (site, chan context.Context) {
	contexts := make(chan context.Context, 1)
	return site{
		unary:  func(ctx context.Context, _ string) error { contexts <- ctx; return nil },
		stream: func(stream grpc.ServerStream) error { contexts <- stream.Context(); return nil },
	}, contexts
}

func TestPriorityAndAttemptReachTheHandler(t *testing.T) {
	high := func(context.Context, string) priority.Level { return priority.High }
	for name, test := range map[string]struct {
		config  grpcmw.Config
		asked   string
		want    priority.Level
		ignored uint64
	}{
		"a stranger cannot raise it":    {grpcmw.Config{}, "critical", priority.Normal, 2},
		"a stranger can lower it":       {grpcmw.Config{}, "LOW", priority.Low, 0},
		"a trusted caller can raise it": {grpcmw.Config{Trusted: trustAll}, "critical", priority.Critical, 0},
		"the server's own level":        {grpcmw.Config{Priority: high}, "", priority.High, 0},
	} {
		ctrl := servetest.Controller(t, 1)
		s, contexts := contextSite()
		c := s.start(t, grpcmw.ServerOptions(ctrl, test.config)...)
		ctx := c.with("x-request-priority", test.asked, "x-request-attempt", "2")
		require.NoError(t, c.call(ctx, ""))
		c.watch(ctx)
		for range 2 {
			got := servetest.Receive(t, contexts)
			assert.Equal(t, test.want, priority.FromContext(got), name)
			trusted := test.config.Trusted != nil
			assert.Equal(t, trusted, wire.AttemptFrom(got) == 2, name)
			assert.Equal(t, trusted, metadata.ValueFromIncomingContext(got, wire.Attempt) != nil, name)
			assert.Equal(t, test.ignored == 0, metadata.ValueFromIncomingContext(got, wire.Priority) != nil, "%s: only a believed claim can be forwarded", name)
		}
		assert.Equal(t, uint64(2), ctrl.Stats().Admitted[test.want.Index()], name)
		assert.Equal(t, test.ignored, ctrl.Stats().IgnoredHeaders, name)
	}
}

func TestTheShortestTimeoutReachesTheHandler(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	s, contexts := contextSite()
	stranger, trusted := s.guard(t, ctrl), s.start(t, grpcmw.ServerOptions(ctrl, grpcmw.Config{Trusted: trustAll})...)
	minutesLeft := func(c siteClient, pairs ...string) float64 {
		ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(t.Context(), pairs...), 10*time.Minute)
		defer cancel()
		require.NoError(t, c.call(ctx, ""))
		due, _ := servetest.Receive(t, contexts).Deadline()
		return time.Until(due).Round(time.Minute).Minutes()
	}
	stamp := fmt.Sprintf("t=%d", time.Now().Add(-4*time.Minute).UnixMicro())
	assert.EqualValues(t, 10, minutesLeft(stranger, "x-request-timeout-ms", "900000"))
	assert.EqualValues(t, 5, minutesLeft(stranger, "x-request-timeout-ms", "300000"))
	assert.EqualValues(t, 10, minutesLeft(stranger, "x-envoy-expected-rq-timeout-ms", "300000"))
	assert.EqualValues(t, 10, minutesLeft(stranger, "x-request-start", stamp))
	assert.EqualValues(t, 6, minutesLeft(trusted, "x-request-start", stamp))
	assert.Equal(t, "expired", proofIn(trusted.call(trusted.with("x-request-start", stamp), "")))

	for _, mode := range []admission.Mode{admission.Observe, admission.Off} {
		servetest.Change(t, ctrl, func(c *admission.Config) { c.Mode = mode })
		assert.EqualValues(t, 10, minutesLeft(trusted, "x-request-timeout-ms", "0", "x-request-start", stamp), mode)
	}
}

func TestTheTapCountsACallThatArrivesExpired(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	ctx, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	_, err := grpcmw.Tap(ctrl, grpcmw.Config{})(ctx, &tap.Info{FullMethodName: unaryMethod})
	assert.Equal(t, "expired", proofIn(err))
	assert.Equal(t, map[string]int{"expired": 1}, servetest.Tally(ctrl))
}

type countingCodec struct {
	encoding.CodecV2
	decoded *atomic.Int32
}

func (c countingCodec) Unmarshal(data mem.BufferSlice, v any) error {
	c.decoded.Add(1)
	return c.CodecV2.Unmarshal(data, v)
}

func TestEarlyRefusalsAreNeverDecoded(t *testing.T) {
	const calls = 5
	decodes := func(install func(*admission.Controller, grpcmw.Config) []grpc.ServerOption) int32 {
		ctrl := servetest.Controller(t, 1)
		servetest.Saturate(t, ctrl)
		var decoded atomic.Int32
		codec := grpc.ForceServerCodecV2(countingCodec{encoding.GetCodecV2("proto"), &decoded})
		c := closedSite(t).start(t, append(install(ctrl, grpcmw.Config{}), codec)...)
		for range calls {
			proof, hint := detailsOf(c.call(c.with("x-request-priority", "critical"), strings.Repeat("x", 1<<20)))
			assert.Equal(t, "queue_full", proof)
			assert.Positive(t, hint)
		}
		assert.Equal(t, map[string]int{"queue_full": calls}, servetest.Tally(ctrl))
		assert.Equal(t, uint64(calls), ctrl.Stats().IgnoredHeaders)
		return decoded.Load()
	}
	assert.Zero(t, decodes(grpcmw.ServerOptions))
	assert.Equal(t, int32(calls), decodes(interceptorsOnly), "control")
}

func TestOnlyTrustedCallersGetALoadReport(t *testing.T) {
	const name = "endpoint-load-metrics-bin"
	s := site{stream: func(stream grpc.ServerStream) error {
		stream.SetTrailer(metadata.Pairs(name, "forwarded"))
		return nil
	}}
	ctrl := servetest.Controller(t, 0)
	reports := func(config grpcmw.Config) []string {
		c := s.start(t, interceptorsOnly(ctrl, config)...)
		var trailer metadata.MD
		_ = c.call(c.with(), "", grpc.Trailer(&trailer))
		stream := c.watch(c.with())
		require.Error(t, stream.RecvMsg(new(text)))
		return append(trailer[name], stream.Trailer()[name]...)
	}
	assert.Equal(t, []string{"forwarded"}, reports(grpcmw.Config{Trusted: trustAll}), "control")
	assert.Empty(t, reports(grpcmw.Config{LoadReports: true}))
	on := grpcmw.Config{LoadReports: true, Trusted: trustAll}
	served := reports(on)
	assert.Len(t, served, 2)
	assert.NotContains(t, served, "forwarded")
	defer ctrl.RefuseAll(admission.QueueFull)()
	assert.Len(t, reports(on), 2, "refused")
}

func TestHealthChecksPassAFullServer(t *testing.T) {
	ctrl := servetest.Controller(t, 1)
	servetest.Saturate(t, ctrl)
	c := closedSite(t).guard(t, ctrl)
	probe := grpc_health_v1.NewHealthClient(c)

	_, err := probe.Check(c.with(), &grpc_health_v1.HealthCheckRequest{})
	require.NoError(t, err)
	watch, err := probe.Watch(c.with(), &grpc_health_v1.HealthCheckRequest{})
	require.NoError(t, err)
	_, err = watch.Recv()
	require.NoError(t, err)
	servetest.Await(t, ctrl, servetest.Gauges{InFlight: 1, Queued: 1})
	assert.Empty(t, servetest.Tally(ctrl))
	assert.Equal(t, "queue_full", proofIn(c.call(c.with(), "")), "control")
}

func TestOptionsChainWithTheApplicationsOwn(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	steps := make(chan string, 4)
	step := func(name string) grpc.ServerOption {
		return grpc.ChainUnaryInterceptor(func(ctx context.Context, r any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			steps <- fmt.Sprint(name, " ", priority.FromContext(ctx), " ", ctrl.Stats().InFlight)
			return next(ctx, r)
		})
	}
	ownTap := func(ctx context.Context, info *tap.Info) (context.Context, error) {
		if info.Header["banned"] != nil {
			return nil, status.Error(codes.PermissionDenied, "banned")
		}
		return priority.NewContext(ctx, priority.High), nil
	}
	options := append([]grpc.ServerOption{step("outer")}, grpcmw.ServerOptions(ctrl, grpcmw.Config{Tap: ownTap})...)
	c := site{}.start(t, append(options, step("inner"))...)

	assert.Equal(t, codes.PermissionDenied, status.Code(c.call(c.with("banned", "yes"), "")))
	require.NoError(t, c.call(c.with(), ""))
	assert.Equal(t, "outer high 0", servetest.Receive(t, steps))
	assert.Equal(t, "inner high 1", servetest.Receive(t, steps))
}

func TestAnUnchainedInterceptorAlwaysRunsOutsideAdmission(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	last := grpc.UnaryInterceptor(func(ctx context.Context, r any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		assert.Zero(t, ctrl.Stats().InFlight)
		return next(ctx, r)
	})
	c := site{}.start(t, append(grpcmw.ServerOptions(ctrl, grpcmw.Config{}), last)...)
	require.NoError(t, c.call(c.with(), ""))
}

func TestMetadataThatAnOuterInterceptorRemovedIsNotRead(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	s, contexts := contextSite()
	strip := grpc.ChainUnaryInterceptor(func(ctx context.Context, r any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		return next(metadata.NewIncomingContext(ctx, nil), r)
	})
	c := s.start(t, append([]grpc.ServerOption{strip}, grpcmw.ServerOptions(ctrl, grpcmw.Config{Trusted: trustAll})...)...)
	require.NoError(t, c.call(c.with("x-request-priority", "critical"), ""))
	assert.Equal(t, priority.Normal, priority.FromContext(servetest.Receive(t, contexts)))
}
