package grpcmw_test

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

const depCharge = "/dependency.Cards/Charge"

// A depHandler answers a call whose first message has been read.
type depHandler func(grpc.ServerStream) error

// dependency serves any method and records what reaches it.
type dependency struct {
	dial func(context.Context, string) (net.Conn, error)
	// timeout is long on real time, however starved the machine is.
	timeout time.Duration

	mu       sync.Mutex
	requests []string
	contexts []context.Context
}

// newDependency answers on a socket with the handlers in turn, repeating the last.
func newDependency(t testing.TB, options []grpc.ServerOption, handlers ...depHandler) *dependency {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	d := &dependency{timeout: time.Minute, dial: func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	}}
	return d.serve(t, listener, options, handlers)
}

// depInMemory serves without sockets, so that virtual time can pass.
func depInMemory(t testing.TB, handlers ...depHandler) *dependency {
	listener := bufconn.Listen(1 << 16)
	d := &dependency{dial: func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }}
	return d.serve(t, listener, nil, handlers)
}

func (d *dependency) serve(t testing.TB, listener net.Listener, options []grpc.ServerOption, handlers []depHandler) *dependency {
	server := grpc.NewServer(append(options, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var request wrapperspb.StringValue
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		d.mu.Lock()
		d.requests, d.contexts = append(d.requests, request.GetValue()), append(d.contexts, stream.Context())
		handler := handlers[min(len(d.requests), len(handlers))-1]
		d.mu.Unlock()
		return handler(stream)
	}))...)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return d
}

func (d *dependency) seen() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.requests
}

func (d *dependency) context(call int) context.Context {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.contexts[call]
}

func (d *dependency) bare(t testing.TB, options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///dependency",
		append(options, grpc.WithContextDialer(d.dial), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// client also checks, at the end of the test, that no place is still held.
func (d *dependency) client(t testing.TB, cfg outbound.Config, options ...grpc.DialOption) (*grpc.ClientConn, *outbound.Policy) {
	cfg.AttemptTimeout, cfg.Logger = d.timeout, slog.New(slog.DiscardHandler)
	policy, err := outbound.New(cfg)
	require.NoError(t, err)
	conn := d.bare(t, append(grpcmw.DialOptions(policy), options...)...)
	t.Cleanup(func() { assert.Zero(t, policy.Stats().InFlight, "a place in the bulkhead leaked") })
	return conn, policy
}

func depOK(stream grpc.ServerStream) error { return stream.SendMsg(wrapperspb.String("ok")) }

func depHang(stream grpc.ServerStream) error {
	<-stream.Context().Done()
	return stream.Context().Err()
}

func depAfter(d time.Duration, next depHandler) depHandler {
	return func(stream grpc.ServerStream) error {
		select {
		case <-time.After(d):
			return next(stream)
		case <-stream.Context().Done():
			return stream.Context().Err()
		}
	}
}

func depFail(code codes.Code) depHandler {
	return func(grpc.ServerStream) error { return status.Error(code, "no") }
}

func depShed(grpc.ServerStream) error {
	s, _ := status.New(codes.Unavailable, "shed").WithDetails(&errdetails.ErrorInfo{Domain: wire.RefusedDomain, Reason: "queue_full"})
	return s.Err()
}

// A depCall sends one request and reads one answer.
type depCall func(ctx context.Context, conn *grpc.ClientConn, method string, opts ...grpc.CallOption) error

func depUnary(ctx context.Context, conn *grpc.ClientConn, method string, opts ...grpc.CallOption) error {
	return conn.Invoke(ctx, method, wrapperspb.String("charge 5"), new(wrapperspb.StringValue), opts...)
}

// depShapes runs a test on both shapes of call that can be retried.
func depShapes(t *testing.T, name string, test func(*testing.T, depCall)) {
	for shape, call := range map[string]depCall{"unary": depUnary, "stream": depServerStream} {
		t.Run(name+"/"+shape, func(t *testing.T) {
			t.Parallel()
			test(t, call)
		})
	}
}

func depKeyed(t *testing.T, key string) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), "Idempotency-Key", key)
}

func depAssertMayHaveRun(t *testing.T, err error) {
	t.Helper()
	assert.ErrorIs(t, err, outbound.ErrOutcomeUnknown)
	assert.NotErrorIs(t, err, outbound.ErrNotSent)
	assert.NotContains(t, status.Convert(err).Proto().String(), wire.RefusedDomain)
}

func TestClientChargesOnce(t *testing.T) {
	// This would repeat the charge, had DialOptions not turned it off.
	serviceConfig := grpc.WithDefaultServiceConfig(`{"methodConfig":[{"name":[{}],"retryPolicy":{"maxAttempts":2,
		"initialBackoff":"0.001s","maxBackoff":"0.001s","backoffMultiplier":1,"retryableStatusCodes":["UNAVAILABLE"]}}]}`)
	for _, code := range []codes.Code{codes.Unavailable, codes.Internal, codes.DeadlineExceeded} {
		depShapes(t, code.String(), func(t *testing.T, call depCall) {
			d := newDependency(t, nil, depFail(code), depFail(code), depOK)
			conn, _ := d.client(t, outbound.Config{Internal: true}, serviceConfig)

			err := call(depKeyed(t, ""), conn, depCharge)
			assert.Equal(t, code, status.Code(err))
			depAssertMayHaveRun(t, err)
			assert.Len(t, d.seen(), 1)

			assert.NoError(t, call(depKeyed(t, "key-1"), conn, depCharge))
			assert.Equal(t, []string{"charge 5", "charge 5", "charge 5"}, d.seen())
		})
	}
	t.Run("control", func(t *testing.T) {
		d := newDependency(t, nil, depFail(codes.Unavailable))
		assert.Error(t, depUnary(t.Context(), d.bare(t, serviceConfig), depCharge))
		assert.Len(t, d.seen(), 2)
	})
	depShapes(t, "dropped, then unreachable", func(t *testing.T, call depCall) {
		conns := make(chan net.Conn, 1)
		d := newDependency(t, nil, func(stream grpc.ServerStream) error {
			(<-conns).Close()
			return depHang(stream)
		})
		dial, dialed := d.dial, false
		d.dial = func(ctx context.Context, address string) (net.Conn, error) {
			if dialed {
				return nil, net.ErrClosed
			}
			conn, err := dial(ctx, address)
			dialed = true
			conns <- conn
			return conn, err
		}
		conn, policy := d.client(t, outbound.Config{MaxAttempts: 2})
		depAssertMayHaveRun(t, call(depKeyed(t, "key-1"), conn, depCharge))

		err := call(t.Context(), conn, depCharge)
		assert.ErrorIs(t, err, outbound.ErrNotSent)
		assert.Equal(t, codes.Unavailable, status.Code(err))
		assert.EqualValues(t, 4, policy.Stats().Attempts)
	})
}

// depTunnel is a connection with no remote address.
type depTunnel struct{ net.Conn }

func (depTunnel) RemoteAddr() net.Addr { return nil }

func TestClientChargesOnceOverAConnectionWithNoAddress(t *testing.T) {
	depShapes(t, "", func(t *testing.T, call depCall) {
		d := newDependency(t, nil, depFail(codes.Unavailable))
		dial := d.dial
		d.dial = func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := dial(ctx, address)
			return depTunnel{conn}, err
		}
		conn, _ := d.client(t, outbound.Config{})
		depAssertMayHaveRun(t, call(t.Context(), conn, depCharge))
		assert.Len(t, d.seen(), 1)
	})
}

func TestClientAndRefusals(t *testing.T) {
	depShapes(t, "ours are retried", func(t *testing.T, call depCall) {
		d := newDependency(t, nil, depShed, depOK)
		conn, _ := d.client(t, outbound.Config{Internal: true})
		assert.NoError(t, call(t.Context(), conn, depCharge))
	})
	depShapes(t, "a third party's are not", func(t *testing.T, call depCall) {
		conn, _ := newDependency(t, nil, depShed, depOK).client(t, outbound.Config{})
		depAssertMayHaveRun(t, call(t.Context(), conn, depCharge))
	})
	depShapes(t, "one does not undo an earlier attempt", func(t *testing.T, call depCall) {
		conn, _ := newDependency(t, nil, depFail(codes.Internal), depShed).client(t, outbound.Config{Internal: true, MaxAttempts: 2})
		depAssertMayHaveRun(t, call(depKeyed(t, "key-1"), conn, depCharge))
	})
	depShapes(t, "the middleware's", func(t *testing.T, call depCall) {
		ctrl := depController(t)
		ctrl.Close()
		conn, _ := newDependency(t, grpcmw.ServerOptions(ctrl, grpcmw.Config{}), depOK).client(t, outbound.Config{Internal: true, MaxAttempts: 1})
		assert.ErrorIs(t, call(t.Context(), conn, depCharge), outbound.ErrNotSent)
	})
	t.Run("an inner interceptor's status proves nothing", func(t *testing.T) {
		conn, _ := newDependency(t, nil, depOK).client(t, outbound.Config{}, grpc.WithChainUnaryInterceptor(
			func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, _ ...grpc.CallOption) error {
				assert.NoError(t, invoke(ctx, method, request, reply, conn))
				return status.Error(codes.Unavailable, "after the charge")
			}))
		depAssertMayHaveRun(t, depUnary(t.Context(), conn, depCharge))
	})
}

func depController(t *testing.T) *admission.Controller {
	ctrl, err := admission.New(admission.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { ctrl.Close() })
	return ctrl
}

func TestClientInAChain(t *testing.T) {
	const calls = 1000
	cfg := outbound.Config{Internal: true, NoBreaker: true} // a breaker would hide the budget's work
	c := newDependency(t, nil, depShed)
	toC, _ := c.client(t, cfg)
	trusting := grpcmw.Config{Trusted: func(context.Context) bool { return true }}
	b := newDependency(t, grpcmw.ServerOptions(depController(t), trusting), func(stream grpc.ServerStream) error {
		return depUnary(stream.Context(), toC, depCharge)
	})
	toB, _ := b.client(t, cfg)

	for range calls {
		depAssertMayHaveRun(t, depUnary(priority.NewContext(depKeyed(t, "k"), priority.Critical), toB, depCharge))
	}
	assert.Len(t, c.seen(), calls+3+3, "one each, and two starting balances")
	assert.Equal(t, []string{"critical"}, metadata.ValueFromIncomingContext(c.context(0), wire.Priority))
	_, bounded := c.context(0).Deadline()
	assert.True(t, bounded)
}

func TestClientMetadata(t *testing.T) {
	depShapes(t, "", func(t *testing.T, call depCall) {
		for internal, want := range map[bool][][]string{true: {{"low"}, {"2"}, {"7"}}, false: {nil, nil, {"7"}}} {
			d := newDependency(t, nil, depFail(codes.Unavailable), depOK)
			conn, _ := d.client(t, outbound.Config{Internal: internal})
			ctx := metadata.AppendToOutgoingContext(priority.NewContext(t.Context(), priority.Low), wire.Priority, "critical", "user", "7", wire.RequestStart, "t=1")
			require.NoError(t, call(ctx, conn, depCharge, grpcmw.WithEffect(outbound.Read)))
			md, _ := metadata.FromIncomingContext(d.context(1))
			assert.Equal(t, want, [][]string{md.Get(wire.Priority), md.Get(wire.Attempt), md.Get("user")})
			assert.Empty(t, md.Get(wire.RequestStart))
		}
	})
}

var depRegisterLookUp = sync.OnceValue(func() error {
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: new("dependency.proto"), Package: new("dependency"), Dependency: []string{"google/protobuf/wrappers.proto"},
		Service: []*descriptorpb.ServiceDescriptorProto{{Name: new("Rates"), Method: []*descriptorpb.MethodDescriptorProto{{
			Name: new("LookUp"), InputType: new(".google.protobuf.StringValue"), OutputType: new(".google.protobuf.StringValue"),
			Options: &descriptorpb.MethodOptions{IdempotencyLevel: descriptorpb.MethodOptions_NO_SIDE_EFFECTS.Enum()},
		}}}},
	}, protoregistry.GlobalFiles)
	if err != nil {
		return err
	}
	return protoregistry.GlobalFiles.RegisterFile(file)
})

func TestClientReadsTheIdempotencyLevel(t *testing.T) {
	require.NoError(t, depRegisterLookUp())
	conn, _ := newDependency(t, nil, depFail(codes.Unavailable), depOK).client(t, outbound.Config{})
	assert.NoError(t, depUnary(t.Context(), conn, "/dependency.Rates/LookUp"))
}

func TestClientBreaker(t *testing.T) {
	for code, opens := range map[codes.Code]bool{codes.FailedPrecondition: false, codes.ResourceExhausted: false, codes.Internal: true} {
		depShapes(t, code.String(), func(t *testing.T, call depCall) {
			conn, _ := newDependency(t, nil, depFail(code)).client(t, outbound.Config{})
			for range 20 {
				assert.Equal(t, code, status.Code(call(t.Context(), conn, depCharge)))
			}
			err := call(t.Context(), conn, depCharge)
			if !opens {
				assert.Equal(t, code, status.Code(err))
				return
			}
			assert.Equal(t, codes.Unavailable, status.Code(err))
			assert.ErrorIs(t, err, outbound.ErrNotSent)
		})
	}
}

func TestClientTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, _ := depInMemory(t, depHang).client(t, outbound.Config{})
		start := time.Now()
		err := depUnary(t.Context(), conn, depCharge)
		assert.Equal(t, 2*time.Second, time.Since(start))
		assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		depAssertMayHaveRun(t, err)
	})
}

func TestClientBreakerOpensForADependencyThatHangs(t *testing.T) {
	depShapes(t, "", func(t *testing.T, call depCall) {
		synctest.Test(t, func(t *testing.T) {
			conn, policy := depInMemory(t, depHang).client(t, outbound.Config{})
			for range 20 {
				ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
				assert.Equal(t, codes.DeadlineExceeded, status.Code(call(ctx, conn, depCharge)))
				cancel()
			}
			assert.Equal(t, outbound.BreakerOpen, policy.Stats().Breaker)
		})
	})
}

func TestClientErrorsAreThoseOfABareConnection(t *testing.T) {
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, ctx := range map[string]context.Context{"failed": t.Context(), "canceled": canceled} {
		depShapes(t, name, func(t *testing.T, call depCall) {
			d := newDependency(t, nil, depFail(codes.Unknown))
			conn, _ := d.client(t, outbound.Config{})
			bare := d.bare(t)
			assert.Error(t, call(t.Context(), bare, depCharge)) // connects
			want, got := call(ctx, bare, depCharge), call(ctx, conn, depCharge)
			assert.EqualError(t, got, want.Error())
			assert.ErrorIs(t, got, want)
		})
	}
}

func TestAnUntrustedDeadlineOnlyShortensTheDefaults(t *testing.T) {
	ownTimeout := grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
		defer cancel()
		return next(ctx, request)
	})
	for name, c := range map[string]struct {
		trusted, long bool
		outer         []grpc.ServerOption
	}{"untrusted": {}, "trusted": {trusted: true, long: true}, "the server's own": {outer: []grpc.ServerOption{ownTimeout}, long: true}} {
		t.Run(name, func(t *testing.T) {
			policy, err := outbound.New(outbound.Config{})
			require.NoError(t, err)
			timeouts := make(chan time.Duration, 1)
			guard := grpcmw.ServerOptions(depController(t), grpcmw.Config{Trusted: func(context.Context) bool { return c.trusted }})
			server := grpc.NewServer(append(append(c.outer, guard...), grpc.ChainUnaryInterceptor(
				func(ctx context.Context, _ any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
					return new(testpb.Empty), policy.Run(ctx, outbound.Call{}, func(a outbound.Attempt) outbound.Result {
						timeouts <- a.Timeout
						return outbound.Result{Outcome: outbound.Answered}
					})
				}))...)
			testpb.RegisterTestServiceServer(server, testpb.UnimplementedTestServiceServer{})
			listener := bufconn.Listen(1 << 16)
			go func() { _ = server.Serve(listener) }()
			defer server.Stop()

			d := dependency{dial: func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }}
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			_, err = testpb.NewTestServiceClient(d.bare(t)).EmptyCall(ctx, new(testpb.Empty))
			require.NoError(t, err)
			assert.Equal(t, c.long, <-timeouts > 2*time.Second)
		})
	}
}

func TestClientHonoursHints(t *testing.T) {
	for name, c := range map[string]struct {
		info     time.Duration
		pushback string
		wait     time.Duration // zero for no retry
	}{
		"RetryInfo":         {info: time.Second, wait: time.Second},
		"pushback":          {pushback: "700", wait: 700 * time.Millisecond},
		"past the deadline": {info: time.Minute},
		"huge":              {pushback: "99999999999999999999"},
		"negative":          {pushback: "-1"},
		"garbled":           {pushback: "soon"},
	} {
		depShapes(t, name, func(t *testing.T, call depCall) {
			synctest.Test(t, func(t *testing.T) {
				conn, _ := depInMemory(t, func(stream grpc.ServerStream) error {
					if c.pushback != "" {
						stream.SetTrailer(metadata.Pairs(wire.Pushback, c.pushback))
					}
					s, _ := status.New(codes.Unavailable, "later").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(c.info)})
					return s.Err()
				}, depOK).client(t, outbound.Config{})
				start := time.Now()
				err := call(depKeyed(t, "k"), conn, depCharge)
				assert.Equal(t, c.wait > 0, err == nil)
				assert.WithinRange(t, time.Now(), start.Add(c.wait), start.Add(c.wait*3/2))
			})
		})
	}
}
