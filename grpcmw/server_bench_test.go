package grpcmw_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/tap"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/internal/serve/servetest"
)

var benchConfig = grpcmw.Config{Trusted: trustAll}

type discardingTransport struct{ grpc.ServerTransportStream }

func (discardingTransport) SetTrailer(metadata.MD) error { return nil }

func benchContext(header []string) (context.Context, metadata.MD) {
	md := metadata.Pairs(append([]string{":authority", "bench", "content-type", "application/grpc", "user-agent", "bench"}, header...)...)
	return grpc.NewContextWithServerTransportStream(metadata.NewIncomingContext(context.Background(), md), discardingTransport{}), md
}

func BenchmarkUnaryServer(b *testing.B) {
	servetest.BenchmarkPaths(b, func(ctrl *admission.Controller, header []string, work func()) func() {
		intercept, info := grpcmw.UnaryServerInterceptor(ctrl, benchConfig), &grpc.UnaryServerInfo{FullMethod: unaryMethod}
		ctx, _ := benchContext(header)
		handler := func(context.Context, any) (any, error) { work(); return nil, nil }
		return func() { _, _ = intercept(ctx, nil, info, handler) }
	})
}

func BenchmarkStreamServer(b *testing.B) {
	servetest.BenchmarkPaths(b, func(ctrl *admission.Controller, header []string, work func()) func() {
		intercept := grpcmw.StreamServerInterceptor(ctrl, benchConfig)
		info := &grpc.StreamServerInfo{FullMethod: watchMethod, IsServerStream: true}
		ctx, _ := benchContext(header)
		stream := &readyStream{ctx: ctx}
		handler := func(_ any, s grpc.ServerStream) error {
			_ = s.RecvMsg(nil)
			work()
			return s.SendMsg(nil)
		}
		return func() { _ = intercept(nil, stream, info, handler) }
	})
}

func BenchmarkTap(b *testing.B) {
	for _, path := range []string{"pass", "refuse"} {
		b.Run(path, func(b *testing.B) {
			ctrl := servetest.Controller(b, 0)
			if path == "refuse" {
				ctrl = servetest.Controller(b, 1)
				servetest.Saturate(b, ctrl)
			}
			ctx, md := benchContext(servetest.Headers)
			screen, info := grpcmw.Tap(ctrl, benchConfig), &tap.Info{FullMethodName: unaryMethod, Header: md}
			b.ReportAllocs()
			for b.Loop() {
				_, _ = screen(ctx, info)
			}
		})
	}
}

func BenchmarkServerOnSockets(b *testing.B) {
	servetest.Comparison{
		Listen: func(b *testing.B, ctrl *admission.Controller, work func()) string {
			s := site{unary: func(context.Context, string) error { work(); return nil }}
			if ctrl == nil {
				return s.listen(b)
			}
			return s.listen(b, grpcmw.ServerOptions(ctrl, benchConfig)...)
		},
		Dial: func(b *testing.B, address string) func() bool {
			conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
			require.NoError(b, err)
			b.Cleanup(func() { conn.Close() })
			c, ctx := siteClient{conn, b}, metadata.AppendToOutgoingContext(b.Context(), "x-request-priority", "high", "x-request-attempt", "1")
			return func() bool {
				ctx, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				return c.call(ctx, "pay") == nil
			}
		},
	}.Run(b)
}
