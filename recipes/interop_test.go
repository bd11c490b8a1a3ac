package recipes_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/outbound"
)

// The interop cases report a failure through gRPC's logger, with Fatal.
type panickingLogger struct{ grpclog.LoggerV2 }

func (panickingLogger) Fatalln(args ...any) { panic(fmt.Sprint(args...)) }

// gRPC's logger must be set before any of its goroutines start.
func init() {
	grpclog.SetLoggerV2(panickingLogger{grpclog.NewLoggerV2(io.Discard, io.Discard, os.Stderr)})
}

// These are the cases of grpc-go's interop suite that need no credentials or xDS.
// They are here so that the library does not depend on what that package imports.
func TestGRPCInterop(t *testing.T) {
	cases := map[string]func(context.Context, testpb.TestServiceClient, ...grpc.CallOption){
		"empty_unary":                 interop.DoEmptyUnaryCall,
		"large_unary":                 interop.DoLargeUnaryCall,
		"client_streaming":            interop.DoClientStreaming,
		"server_streaming":            interop.DoServerStreaming,
		"ping_pong":                   interop.DoPingPong,
		"empty_stream":                interop.DoEmptyStream,
		"timeout_on_sleeping_server":  interop.DoTimeoutOnSleepingServer,
		"cancel_after_begin":          interop.DoCancelAfterBegin,
		"cancel_after_first_response": interop.DoCancelAfterFirstResponse,
		"custom_metadata":             interop.DoCustomMetadata,
		"status_code_and_message":     interop.DoStatusCodeAndMessage,
		"special_status_message":      interop.DoSpecialStatusMessage,
	}
	for name, config := range map[string]outbound.Config{
		"third party": {}, "internal": {Internal: true}, "hedged reads": {Internal: true, Hedge: true}, "observing": {Observe: true},
	} {
		t.Run(name, func(t *testing.T) {
			policy, err := outbound.New(config)
			require.NoError(t, err)
			options := append(grpcmw.DialOptions(policy), grpc.WithTransportCredentials(insecure.NewCredentials()))
			if config.Hedge {
				options = append(options, grpc.WithDefaultCallOptions(grpcmw.WithEffect(outbound.Read)))
			}
			conn, err := grpc.NewClient(serveInterop(t), options...)
			require.NoError(t, err)
			defer conn.Close()

			run := func(name string, test func(context.Context)) {
				t.Run(name, func(t *testing.T) {
					ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
					defer cancel()
					assert.NotPanics(t, func() { test(ctx) })
				})
			}
			for name, test := range cases {
				run(name, func(ctx context.Context) { test(ctx, testpb.NewTestServiceClient(conn)) })
			}
			run("unimplemented_method", func(ctx context.Context) { interop.DoUnimplementedMethod(ctx, conn) })
			run("unimplemented_service", func(ctx context.Context) {
				interop.DoUnimplementedService(ctx, testpb.NewUnimplementedServiceClient(conn))
			})
			assert.Eventually(t, func() bool { return policy.Stats().InFlight == 0 }, time.Minute, time.Millisecond)
		})
	}
}

// serveInterop starts the suite's server behind the middleware, and returns its address.
func serveInterop(t *testing.T) string {
	ctrl, err := admission.New(admission.Config{CPUThreshold: 1}) // the test machine may be busy
	require.NoError(t, err)
	t.Cleanup(func() { ctrl.Close() })
	server := grpc.NewServer(grpcmw.ServerOptions(ctrl, grpcmw.Config{})...)
	testpb.RegisterTestServiceServer(server, interop.NewTestServer())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}
