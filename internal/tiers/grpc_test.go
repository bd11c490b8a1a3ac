package tiers

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/tap"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

// grpcBackend starts a server with a pool, and returns a function that calls it as
// an Internal caller.
func (s *system) grpcBackend(trusting bool, arrived *atomic.Int64) func(context.Context) bool {
	const method = "/tiers.Backend/Work"
	ctrl, err := admission.New(admission.Config{CPUThreshold: 1, Logger: discard})
	require.NoError(s, err)
	server := grpc.NewServer(append(grpcmw.ServerOptions(ctrl, grpcmw.Config{
		Trusted: func(context.Context) bool { return trusting },
		Tap: func(ctx context.Context, _ *tap.Info) (context.Context, error) {
			arrived.Add(1)
			return ctx, nil
		},
	}), grpc.WaitForHandlers(true))...)
	work := pool(slots)
	handler := func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		message := new(emptypb.Empty)
		if err := decode(message); err != nil {
			return nil, err
		}
		return intercept(ctx, message, &grpc.UnaryServerInfo{FullMethod: method}, func(ctx context.Context, _ any) (any, error) {
			work(httptest.NewRecorder(), new(http.Request).WithContext(ctx))
			return message, ctx.Err()
		})
	}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "tiers.Backend", Methods: []grpc.MethodDesc{{MethodName: "Work", Handler: handler}}}, nil)
	listener := bufconn.Listen(1 << 16)
	go func() { _ = server.Serve(listener) }()

	policy, err := outbound.New(outbound.Config{Internal: true, Logger: discard})
	require.NoError(s, err)
	conn, err := grpc.NewClient("passthrough:///backend", append(grpcmw.DialOptions(policy),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))...)
	require.NoError(s, err)
	s.Cleanup(func() {
		conn.Close()
		server.Stop()
		assert.NoError(s, ctrl.Close())
	})
	return func(ctx context.Context) bool {
		return conn.Invoke(ctx, method, new(emptypb.Empty), new(emptypb.Empty)) == nil
	}
}

func TestCohortsAndCutoffsTravelOverGRPC(t *testing.T) {
	const calls, end = 4, 10
	run := func(trusting bool) (share, offered float64) {
		synctest.Test(t, func(t *testing.T) {
			s := newSystem(t)
			var arrived atomic.Int64
			call := s.grpcBackend(trusting, &arrived)
			tasks := s.send(func(ctx context.Context) bool {
				ctx, results, all := priority.WithCohort(ctx, priority.RandomCohort()), make(chan bool), true
				for range calls {
					go func() { results <- call(ctx) }()
				}
				for range calls {
					all = <-results && all
				}
				return all
			}, phase{2, capacity / calls / 2}, phase{end - 2, 3 * capacity / calls})
			s.until(5)
			arrived.Store(0)
			s.active.Wait()
			share, offered = tasks.goodput(5)/(capacity/calls), float64(arrived.Load())/(end-5)/capacity
			t.Logf("trusting %t: goodput %.2f, offered %.2f", trusting, share, offered)
		})
		return share, offered
	}
	goodput, offered := run(true)
	assert.Greater(t, goodput, 0.85)
	assert.Less(t, offered, 1.9)
	goodput, _ = run(false)
	assert.Less(t, goodput, 0.75, "control")
}
