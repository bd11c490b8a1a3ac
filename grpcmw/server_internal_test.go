package grpcmw

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/decision"
	"github.com/headgate-go/headgate/internal/serve/servetest"
)

func TestHowACallIsDescribed(t *testing.T) {
	knownMethods.add(method{name: "/a.B/C"})
	describe := func(config Config) admission.Request {
		return newGuard(servetest.Controller(t, 0), config).describeEarly(t.Context(), &tap.Info{FullMethodName: "/a.B/C"}).Request
	}
	tag := func(tag string) func(context.Context, string) string {
		return func(_ context.Context, method string) string { return tag + method }
	}
	assert.Equal(t, admission.Request{Route: "/a.B/C"}, describe(Config{}))
	assert.Equal(t, admission.Request{Route: "r/a.B/C", Group: "g/a.B/C", Tenant: "t/a.B/C"},
		describe(Config{Route: tag("r"), Group: tag("g"), Tenant: tag("t")}))
}

type idleStream struct{ grpc.ServerStream }

func (idleStream) Context() context.Context { return context.Background() }

func TestTheTapKnowsAStreamThatHasBeenCalledBefore(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	info := &grpc.StreamServerInfo{FullMethod: "/a.B/Watch", IsServerStream: true}
	assert.NoError(t, StreamServerInterceptor(ctrl, Config{})(nil, idleStream{}, info, func(any, grpc.ServerStream) error { return nil }))
	g := newGuard(ctrl, Config{})
	assert.True(t, g.describeEarly(t.Context(), &tap.Info{FullMethodName: "/a.B/Watch"}).Stream)
	assert.False(t, g.describeEarly(t.Context(), &tap.Info{FullMethodName: "/a.B/C"}).Stream)
}

func TestAMethodThatNobodyServesIsNoRoute(t *testing.T) {
	var route string
	g := newGuard(servetest.Controller(t, 0), Config{OnDecision: func(_ context.Context, r decision.Record) { route = r.Route }})
	assert.Empty(t, g.describeEarly(t.Context(), &tap.Info{FullMethodName: "/made.Up/Name"}).Route)

	proxyTwice := func(name string, answer error) string {
		info := &grpc.StreamServerInfo{FullMethod: name, IsClientStream: true, IsServerStream: true}
		for range 2 {
			assert.ErrorIs(t, g.stream(nil, idleStream{}, info, func(any, grpc.ServerStream) error { return answer }), answer)
		}
		return route
	}
	assert.Empty(t, proxyTwice("/made.Up/Name", status.Error(codes.Unimplemented, "no such method")))
	assert.Equal(t, "/behind.Proxy/Name", proxyTwice("/behind.Proxy/Name", nil))
}

func TestMetadataIsNotCopied(t *testing.T) {
	md := metadata.MD{}
	ctx := metadata.NewIncomingContext(t.Context(), md)
	got := incomingMetadata(ctx)
	md.Set("added", "later")
	assert.Equal(t, md, got)
	assert.Empty(t, incomingMetadata(t.Context()))
}
