package recipes_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/serve/servetest"
	"github.com/headgate-go/headgate/recipes"
)

func TestConnect(t *testing.T) {
	const pay, watch, health = "/bank.Ledger/Pay", "/bank.Ledger/Watch", "/grpc.health.v1.Health/Check"
	type empty = emptypb.Empty
	answer := func(context.Context, *connect.Request[empty]) (*connect.Response[empty], error) {
		return connect.NewResponse(new(empty)), nil
	}
	mux := http.NewServeMux()
	mux.Handle(pay, connect.NewUnaryHandler(pay, answer))
	const quiet, broken = "/bank.Ledger/Quiet", "/bank.Ledger/Broken"
	mux.Handle(broken, connect.NewUnaryHandler(broken, func(context.Context, *connect.Request[empty]) (*connect.Response[empty], error) {
		return nil, connect.NewError(connect.CodeInternal, nil)
	}))
	mux.Handle(quiet, connect.NewServerStreamHandler(quiet,
		func(ctx context.Context, _ *connect.Request[empty], _ *connect.ServerStream[empty]) error {
			<-ctx.Done()
			return nil
		}, connect.WithInterceptors(recipes.ConnectStreams{})))
	mux.Handle(health, connect.NewUnaryHandler(health, answer))
	mux.Handle(watch, connect.NewServerStreamHandler(watch,
		func(ctx context.Context, _ *connect.Request[empty], stream *connect.ServerStream[empty]) error {
			err := stream.Send(new(empty))
			<-ctx.Done()
			return err
		}, connect.WithInterceptors(recipes.ConnectStreams{})))

	for name, protocol := range map[string]connect.ClientOption{
		"connect": connect.WithClientOptions(), "grpc": connect.WithGRPC(), "grpc-web": connect.WithGRPCWeb(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctrl := servetest.Controller(t, 1)
			server := httptest.NewUnstartedServer(recipes.Connect(ctrl, httpmw.Config{}, pay, watch)(mux))
			server.EnableHTTP2 = true
			server.StartTLS()
			t.Cleanup(server.Close)
			client := func(procedure string) *connect.Client[empty, empty] {
				return connect.NewClient[empty, empty](server.Client(), server.URL+procedure, protocol)
			}
			call := func(procedure string) error {
				_, err := client(procedure).CallUnary(t.Context(), connect.NewRequest(new(empty)))
				return err
			}

			stream, err := client(watch).CallServerStream(t.Context(), connect.NewRequest(new(empty)))
			require.NoError(t, err)
			require.True(t, stream.Receive())
			servetest.Await(t, ctrl, servetest.Gauges{Streams: 1})
			go func() { _, _ = client(quiet).CallServerStream(t.Context(), connect.NewRequest(new(empty))) }()
			servetest.Await(t, ctrl, servetest.Gauges{Streams: 2})
			assert.NoError(t, call(pay))
			assert.Equal(t, connect.CodeInternal, connect.CodeOf(call(broken)))

			defer ctrl.RefuseAll(admission.QueueFull)()
			assert.Equal(t, connect.CodeUnavailable, connect.CodeOf(call(pay)))
			assert.NoError(t, call(health))
			servetest.AwaitTally(t, ctrl, map[string]int{"succeeded": 1, "failed": 1, "queue_full": 1})
		})
	}
}
