package recipes_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/test/bufconn"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/recipes"
)

const slotTime = 50 * time.Millisecond

// replica serves each call from a pool. Once frozen, it sends nothing more.
type replica struct {
	grpc_testing.UnimplementedTestServiceServer
	net.Listener
	pool   chan struct{}
	frozen atomic.Bool
}

func (r *replica) EmptyCall(ctx context.Context, in *grpc_testing.Empty) (*grpc_testing.Empty, error) {
	select {
	case r.pool <- struct{}{}:
		time.Sleep(slotTime)
		<-r.pool
		return in, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *replica) Accept() (net.Conn, error) {
	conn, err := r.Listener.Accept()
	return freezingConn{conn, &r.frozen}, err
}

type freezingConn struct {
	net.Conn
	frozen *atomic.Bool
}

func (c freezingConn) Write(p []byte) (int, error) {
	if c.frozen.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// cluster is some replicas and a client of theirs, in memory or on sockets.
type cluster struct {
	slots       []int
	loadReports bool
	sockets     bool
	options     []grpc.DialOption
}

func (c cluster) start(tb testing.TB) (grpc_testing.TestServiceClient, []*replica) {
	var replicas []*replica
	var state resolver.State
	for i, slots := range c.slots {
		ctrl, err := admission.New(admission.Config{Logger: slog.New(slog.DiscardHandler)})
		require.NoError(tb, err)
		r := &replica{Listener: bufconn.Listen(1 << 16), pool: make(chan struct{}, slots)}
		if c.sockets {
			r.Listener, err = net.Listen("tcp", "127.0.0.1:0")
			require.NoError(tb, err)
		}
		config := grpcmw.Config{LoadReports: c.loadReports, Trusted: func(context.Context) bool { return true }}
		server := grpc.NewServer(append(grpcmw.ServerOptions(ctrl, config), recipes.BalancedServerOption(), grpc.WaitForHandlers(true))...)
		grpc_testing.RegisterTestServiceServer(server, r)
		go func() { _ = server.Serve(r) }()
		tb.Cleanup(func() {
			server.Stop()
			assert.NoError(tb, ctrl.Close())
		})
		replicas, state.Addresses = append(replicas, r), append(state.Addresses, resolver.Address{Addr: strconv.Itoa(i)})
	}
	addresses := manual.NewBuilderWithScheme("replicas")
	addresses.InitialState(state)
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		i, _ := strconv.Atoi(address)
		if listener, ok := replicas[i].Listener.(*bufconn.Listener); ok {
			return listener.DialContext(ctx)
		}
		return new(net.Dialer).DialContext(ctx, "tcp", replicas[i].Addr().String())
	}
	conn, err := grpc.NewClient("replicas:///", append([]grpc.DialOption{
		grpc.WithResolvers(addresses), grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()),
	}, c.options...)...)
	require.NoError(tb, err)
	tb.Cleanup(func() { conn.Close() })
	return grpc_testing.NewTestServiceClient(conn), replicas
}

// offer sends calls that wait a second, and returns the share that succeeds of
// those sent after the time to settle.
func offer(client grpc_testing.TestServiceClient, rate float64, settle, measure time.Duration) float64 {
	return offerTasks(client, 1, rate, settle, measure)
}

// offerTasks is offer for tasks of so many reads, one after another.
func offerTasks(client grpc_testing.TestServiceClient, reads int, rate float64, settle, measure time.Duration) float64 {
	var calls sync.WaitGroup
	var sent, succeeded atomic.Int32
	random, start := rand.New(rand.NewPCG(1, 1)), time.Now()
	for due := time.Duration(0); due < settle+measure; due += time.Duration(random.ExpFloat64() / rate * float64(time.Second)) {
		time.Sleep(due - time.Since(start))
		counts := due >= settle
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			var err error
			for i := 0; i < reads && err == nil; i++ {
				_, err = client.EmptyCall(ctx, new(grpc_testing.Empty), grpcmw.WithEffect(outbound.Read))
			}
			if counts {
				if sent.Add(1); err == nil {
					succeeded.Add(1)
				}
			}
		})
	}
	calls.Wait()
	return float64(succeeded.Load()) / float64(sent.Load())
}

// unequal offers 0.75 of their total capacity to three replicas, of which one has
// a fifth of the capacity of the others.
func unequal(tb testing.TB, c cluster, measure time.Duration) float64 {
	c.slots = []int{10, 10, 2}
	client, _ := c.start(tb)
	return offer(client, 0.75*22/slotTime.Seconds(), 10*time.Second, measure)
}

func TestLoadReportsMoveCallsOffASmallReplica(t *testing.T) {
	c := cluster{options: recipes.BalancedDialOptions()}
	synctest.Test(t, func(t *testing.T) { assert.Less(t, unequal(t, c, 10*time.Second), 0.85, "control") })
	c.loadReports = true
	synctest.Test(t, func(t *testing.T) { assert.GreaterOrEqual(t, unequal(t, c, 30*time.Second), 0.99) })
}

func BenchmarkUnequalReplicasOnSockets(b *testing.B) {
	for _, reports := range []bool{false, true} {
		b.Run("reports="+strconv.FormatBool(reports), func(b *testing.B) {
			c := cluster{options: recipes.BalancedDialOptions(), loadReports: reports, sockets: true}
			for b.Loop() {
				b.ReportMetric(100*unequal(b, c, 20*time.Second), "%success")
			}
		})
	}
}

func balancer(config string) []grpc.DialOption {
	return []grpc.DialOption{grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [` + config + `]}`)}
}

// frozen returns the share of tasks of four reads that succeed in the ten seconds
// after one replica of three has frozen.
func frozen(tb testing.TB, c cluster, withPolicy bool) float64 {
	if c.slots, c.loadReports = []int{20, 20, 20}, true; withPolicy {
		policy, err := outbound.New(outbound.Config{Internal: true, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(tb, err)
		c.options = append(grpcmw.DialOptions(policy), c.options...)
	}
	client, replicas := c.start(tb)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	const calm = 3 * time.Second
	tasks.Go(func() {
		time.Sleep(calm)
		replicas[0].frozen.Store(true)
	})
	// The tasks that are under way when it freezes count too.
	return offerTasks(client, 4, 90, calm-4*slotTime, 10*time.Second)
}

func TestTasksBesideAFrozenReplica(t *testing.T) {
	success := func(options []grpc.DialOption, withPolicy bool) (share float64) {
		synctest.Test(t, func(t *testing.T) { share = frozen(t, cluster{options: options}, withPolicy) })
		return share
	}
	roundRobin := balancer(`{"round_robin": {}}`)
	bare, guarded := success(roundRobin, false), success(roundRobin, true)
	skipped, both := success(recipes.BalancedDialOptions(), false), success(recipes.BalancedDialOptions(), true)
	t.Logf("round robin: %.3f, and %.3f with a policy; the recipe: %.3f, and %.3f with a policy", bare, guarded, skipped, both)
	assert.Less(t, bare, 0.3, "control")
	assert.Greater(t, guarded, bare)
	assert.Greater(t, skipped, 0.95)
	assert.GreaterOrEqual(t, both, 0.99)
}

func BenchmarkFrozenReplicaOnSockets(b *testing.B) {
	for b.Loop() {
		b.ReportMetric(100*frozen(b, cluster{options: recipes.BalancedDialOptions(), sockets: true}, true), "%success")
	}
}
