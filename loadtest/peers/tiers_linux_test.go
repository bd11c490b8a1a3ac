package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivethrottler"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

// The kinds of caller. The server always has Headgate.
const (
	plainCaller    = "plain"
	failsafeCaller = "failsafe" // its adaptive throttler, on its defaults
)

const (
	taskWait = 500 * ms
	// An overload follows a calm of two seconds, and is measured from its third second.
	calmSeconds, settleSeconds, overloadSeconds = 2, 2, 10
)

var errRefused = errors.New("no answer")

// system is some callers whose tasks overload one server.
type system struct {
	workload       string
	callers, calls int
	parallel       bool
	load           float64
}

// BenchmarkTasks is row 30: tasks of several calls, on a pool.
func BenchmarkTasks(b *testing.B) {
	for _, s := range []system{{"pool", 20, 1, false, 4}, {"pool", 20, 4, false, 3}, {"pool", 3, 10, true, 3}} {
		s.compare(b, fmt.Sprintf("%dx%d", s.callers, s.calls))
	}
}

// BenchmarkDeepOverload is row 32: single calls, far beyond the capacity of a CPU.
func BenchmarkDeepOverload(b *testing.B) {
	for _, s := range []system{{"cpu", 16, 1, false, 6}, {"cpu", 16, 1, false, 25}} {
		s.compare(b, fmt.Sprint(s.load, "x"))
	}
}

var tiersBench = sync.OnceValues(func() (*bench, error) {
	b := &bench{options: new(options), log: io.Discard}
	return b, b.prepare()
})

func (s system) compare(b *testing.B, name string) {
	for _, protocol := range []engine.Protocol{engine.HTTP1, engine.GRPC} {
		for _, kind := range []string{headgate, failsafeCaller, plainCaller} {
			b.Run(fmt.Sprint(name, "/", protocol, "/", kind), func(b *testing.B) {
				for b.Loop() {
					s.measure(b, protocol, kind)
				}
			})
		}
	}
}

func (s system) start(b *testing.B, protocol engine.Protocol, guard string) *process {
	machine, err := tiersBench()
	require.NoError(b, err)
	server, err := machine.start(b.Context(), serverSpec{conditions: conditions{Workload: s.workload}, Guard: guard, Protocol: protocol})
	require.NoError(b, err)
	return server
}

var tierCapacities = map[capacityKey]float64{}

// capacity is what the bare server finishes in a closed loop, in the best of three
// seconds, since interference only ever lowers it.
func (s system) capacity(b *testing.B, protocol engine.Protocol) float64 {
	key := capacityKey{conditions{Workload: s.workload}, protocol}
	if tierCapacities[key] == 0 {
		server := s.start(b, protocol, bare)
		defer server.stop()
		call := newCaller(b, server.Address, protocol, plainCaller, new(atomic.Int64))
		for range 3 {
			var done atomic.Int64
			var workers sync.WaitGroup
			end := time.Now().Add(time.Second)
			for range workloads[s.workload].workers {
				workers.Go(func() {
					for call(b.Context()) == nil && time.Now().Before(end) {
						done.Add(1)
					}
				})
			}
			workers.Wait()
			tierCapacities[key] = max(tierCapacities[key], float64(done.Load()))
		}
	}
	return tierCapacities[key]
}

func (s system) measure(b *testing.B, protocol engine.Protocol, kind string) {
	capacity := s.capacity(b, protocol)
	server := s.start(b, protocol, headgate)
	defer server.stop()
	var sent, critical, criticalDone atomic.Int64
	var callers []work
	for range s.callers {
		callers = append(callers, newCaller(b, server.Address, protocol, kind, &sent))
	}

	const from, end = calmSeconds + settleSeconds, calmSeconds + overloadSeconds
	var done [end]atomic.Int64
	var tasks sync.WaitGroup
	var lag time.Duration
	start, rate := time.Now(), capacity/float64(s.calls)
	for at, load := 0.0, 0.5; at < end; at += rand.ExpFloat64() / (load * rate) {
		due := start.Add(time.Duration(at * float64(time.Second)))
		if time.Sleep(time.Until(due)); at < from {
			sent.Store(0)
		} else {
			lag = max(lag, time.Since(due))
		}
		if at >= calmSeconds {
			load = s.load
		}
		// Together the critical tasks never ask for more than 0.4 of the capacity.
		level, second := priority.Normal, int(at)
		if rand.Float64() < min(0.1, 0.4/s.load) {
			level = priority.Critical
		}
		tasks.Go(func() {
			// This is the context that the middleware of a first hop would give.
			ctx := priority.WithCohort(priority.NewContext(context.Background(), level), priority.RandomCohort())
			ctx, cancel := context.WithDeadline(ctx, due.Add(taskWait))
			defer cancel()
			var won int64
			if s.run(ctx, callers[rand.N(len(callers))]) && time.Since(due) <= taskWait {
				won = 1
			}
			if done[second].Add(won); level == priority.Critical && second >= from {
				critical.Add(1)
				criticalDone.Add(won)
			}
		})
	}
	tasks.Wait()

	var shares []float64
	var goodput float64
	for second := from; second < end; second++ {
		shares = append(shares, 100*float64(done[second].Load())/rate)
		goodput += shares[len(shares)-1] / (end - from)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(goodput, "%goodput")
	b.ReportMetric(slices.Min(shares), "%worst-second")
	b.ReportMetric(100*float64(criticalDone.Load())/float64(critical.Load()), "%critical")
	b.ReportMetric(float64(sent.Load())/(end-from)/capacity, "x-offered")
	b.ReportMetric(float64(lag.Milliseconds()), "ms-generator-lag")
}

// run makes a task's calls, and reports whether all of them succeeded.
func (s system) run(ctx context.Context, call work) bool {
	var failed atomic.Bool
	var calls sync.WaitGroup
	one := func() {
		if call(ctx) != nil {
			failed.Store(true)
		}
	}
	for i := 0; i < s.calls && !failed.Load(); i++ {
		if s.parallel {
			calls.Go(one)
		} else {
			one()
		}
	}
	calls.Wait()
	return !failed.Load()
}

// newCaller returns a client with its own connections, which counts what it sends.
// Every kind sends the priority and the time left.
func newCaller(b *testing.B, address string, protocol engine.Protocol, kind string, sent *atomic.Int64) work {
	var policy *outbound.Policy
	if kind == headgate {
		var err error
		policy, err = outbound.New(outbound.Config{Internal: true, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(b, err)
	}
	dial := httpCaller
	if protocol == engine.GRPC {
		dial = grpcCaller
	}
	call := dial(b, address, policy, sent)
	if kind != failsafeCaller {
		return call
	}
	throttler := adaptivethrottler.NewWithDefaults[struct{}]()
	return func(ctx context.Context) error {
		if !throttler.TryAcquirePermit() {
			return errRefused
		}
		err := call(ctx)
		if err != nil {
			throttler.RecordFailure()
		} else {
			throttler.RecordSuccess()
		}
		return err
	}
}

type countingTransport struct {
	http.RoundTripper
	sent *atomic.Int64
}

func (t countingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	t.sent.Add(1)
	return t.RoundTripper.RoundTrip(r)
}

func httpCaller(b *testing.B, address string, policy *outbound.Policy, sent *atomic.Int64) work {
	base := &http.Transport{MaxIdleConnsPerHost: 1000}
	b.Cleanup(base.CloseIdleConnections)
	var transport http.RoundTripper = countingTransport{base, sent}
	if policy != nil {
		transport = httpmw.NewTransport(policy, transport)
	}
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+workPath, nil)
		if err != nil {
			return err
		}
		if due, timed := ctx.Deadline(); timed && policy == nil {
			request.Header.Set(wire.Priority, priority.FromContext(ctx).String())
			request.Header.Set(wire.Timeout, fmt.Sprint(max(time.Until(due).Milliseconds(), 0)))
		}
		resp, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if _, err = io.Copy(io.Discard, resp.Body); resp.StatusCode != http.StatusOK {
			return errRefused
		}
		return err
	}
}

func grpcCaller(b *testing.B, address string, policy *outbound.Policy, sent *atomic.Int64) work {
	var options []grpc.DialOption
	if policy != nil {
		options = grpcmw.DialOptions(policy)
	}
	conn, err := grpc.NewClient(address, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, in, out any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			sent.Add(1)
			return invoke(ctx, method, in, out, conn, opts...)
		}))...)
	require.NoError(b, err)
	b.Cleanup(func() { conn.Close() })
	return func(ctx context.Context) error {
		if policy == nil {
			ctx = metadata.AppendToOutgoingContext(ctx, wire.Priority, priority.FromContext(ctx).String())
		}
		return conn.Invoke(ctx, workPath, new(wrapperspb.BytesValue), new(wrapperspb.BytesValue))
	}
}
