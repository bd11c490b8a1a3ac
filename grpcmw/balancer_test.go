package grpcmw_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/headgate-go/headgate/grpcmw"
)

// rota is a balancer that picks replicas in a fixed order, and the connection that it serves.
type rota struct {
	balancer.ClientConn
	order  []*rotaReplica
	picker balancer.Picker

	picks, dones int
	mu           sync.Mutex
	calls        sync.WaitGroup
}

// rotaReplica ends each call after the latency, with the code.
type rotaReplica struct {
	balancer.SubConn
	latency time.Duration
	code    codes.Code
	calls   int
}

func healthyReplica() *rotaReplica { return &rotaReplica{latency: 50 * time.Millisecond} }

func newRota(order ...*rotaReplica) *rota {
	r := &rota{order: order}
	grpcmw.SkipFrozen(r).Build(r, balancer.BuildOptions{})
	return r
}

func (r *rota) Name() string                     { return "rota" }
func (r *rota) UpdateState(state balancer.State) { r.picker = state.Picker }

func (r *rota) Build(conn balancer.ClientConn, _ balancer.BuildOptions) balancer.Balancer {
	conn.UpdateState(balancer.State{Picker: r})
	return nil
}

func (r *rota) Pick(balancer.PickInfo) (balancer.PickResult, error) {
	r.picks++
	return balancer.PickResult{SubConn: r.order[r.picks%len(r.order)], Done: func(balancer.DoneInfo) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.dones++
	}}, nil
}

// send makes n calls, the gap apart, and waits for them.
func (r *rota) send(ctx context.Context, t *testing.T, n int, gap time.Duration) {
	for range n {
		result, err := r.picker.Pick(balancer.PickInfo{Ctx: ctx})
		require.NoError(t, err)
		replica := result.SubConn.(*rotaReplica)
		replica.calls++
		r.calls.Go(func() {
			time.Sleep(replica.latency)
			result.Done(balancer.DoneInfo{Err: status.Error(replica.code, ""), BytesReceived: true})
		})
		if gap > 0 {
			time.Sleep(gap)
		}
	}
	r.calls.Wait()
	assert.Equal(t, r.picks, r.dones, "the child hears the end of every pick")
}

func TestSkipFrozen(t *testing.T) {
	const gap = 10 * time.Millisecond
	run := func(name string, test func(context.Context, *testing.T)) {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				test(ctx, t)
			})
		})
	}
	run("a frozen replica gets only probes, and its share once it answers", func(ctx context.Context, t *testing.T) {
		frozen := &rotaReplica{latency: time.Second, code: codes.DeadlineExceeded}
		r := newRota(frozen, healthyReplica(), healthyReplica())
		r.send(ctx, t, 3000, gap)
		assert.InDelta(t, 14, frozen.calls, 2)
		*frozen = *healthyReplica()
		r.send(ctx, t, 400, gap)
		frozen.calls = 0
		r.send(ctx, t, 300, gap)
		assert.Equal(t, 100, frozen.calls)
	})
	run("calls are sent when all are frozen", func(ctx context.Context, t *testing.T) {
		a, b := healthyReplica(), healthyReplica()
		r := newRota(a, b)
		r.send(ctx, t, 100, gap)
		a.code, b.code = codes.DeadlineExceeded, codes.DeadlineExceeded
		r.send(ctx, t, 100, gap)
		assert.Equal(t, []int{100, 100}, []int{a.calls, b.calls})
	})
	run("a burst keeps the child's weights", func(ctx context.Context, t *testing.T) {
		large, small := healthyReplica(), healthyReplica()
		r := newRota(large, large, large, small)
		r.send(ctx, t, 20, 0)
		r.send(ctx, t, 20, 0)
		assert.Equal(t, 10, small.calls)
	})
	run("quick refusals attract nothing", func(ctx context.Context, t *testing.T) {
		refusing := &rotaReplica{code: codes.Unavailable}
		newRota(refusing, &rotaReplica{latency: time.Second}).send(ctx, t, 200, gap)
		assert.Equal(t, 100, refusing.calls)
	})
	run("open streams are no sign of it", func(_ context.Context, t *testing.T) {
		streaming := &rotaReplica{latency: time.Minute}
		newRota(streaming, healthyReplica()).send(t.Context(), t, 200, gap)
		assert.Equal(t, 100, streaming.calls)
	})
}
