package main

import (
	"context"
	"crypto/sha256"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// workload is a kind of handler, with what the load generator must know of it.
type workload struct {
	// handler builds the work of one request.
	handler func(m *machine) work
	// side builds the work of the second route; the default is another handler.
	// sideCPU is the CPU time of that work, where it counts toward goodput.
	side    func(m *machine) work
	sideCPU time.Duration
	// stream, if set, builds the work of every request, which is then a stream.
	stream func(m *machine) streamWork
	// prepare runs once in the server, before any request.
	prepare func() error
	// wait is how long callers wait for an attempt, and noDeadline keeps that
	// from the server.
	wait       time.Duration
	noDeadline bool
	// slow workloads finish few requests in a second.
	slow bool
	// workers saturate the bare server without timing out.
	workers int
	// limit is the best fixed limit on concurrency.
	limit int
	// cpuBound workloads can raise the CPU figure of a peer to its threshold.
	cpuBound bool
	// latency is the handler's time, where it is more than a bucket of the timeline.
	latency time.Duration
	// nominal stands in for the capacity of a workload that has none.
	nominal float64
}

type (
	work       func(ctx context.Context) error
	streamWork func(ctx context.Context, send func() error) error
)

const (
	ms          = time.Millisecond
	usualWait   = 250 * ms
	patientWait = 10 * time.Second
	// A stream does the workload's work once for each of its messages.
	streamMessages = 5
)

var workloads = map[string]workload{
	"cpu": {wait: usualWait, workers: 16, limit: 1, cpuBound: true, handler: hashing(ms)},
	"mixed": {wait: usualWait, workers: 48, limit: 11, cpuBound: true, handler: func(m *machine) work {
		return func(context.Context) error {
			m.hash(ms / 2)
			m.sleep(9 * ms)
			m.hash(ms / 2)
			return nil
		}
	}},
	"pool": {wait: usualWait, workers: 24, limit: 12, handler: func(m *machine) work {
		return m.pool(8, func() time.Duration { return 9 * ms })
	}},
	"tail": {wait: time.Second, workers: 48, limit: 22, handler: func(m *machine) work {
		return m.pool(16, logNormal(8*ms, 120*ms))
	}},
	"wide": {wait: 2 * time.Second, workers: 600, limit: 330, latency: 200 * ms, handler: func(m *machine) work {
		return m.pool(300, func() time.Duration { return 200 * ms })
	}},
	"elastic": {wait: 2 * time.Second, limit: 400, nominal: 1000, handler: waiting(20 * ms)},
	"light":   {wait: time.Second, workers: 32, limit: 32, handler: hashing(ms / 10)},
	"empty":   {wait: time.Second, workers: 32, limit: 32, handler: hashing(0)},
	"alloc":   {wait: usualWait, workers: 16, limit: 1, cpuBound: true, handler: allocating},

	"login": {wait: patientWait, noDeadline: true, limit: 64, handler: hashing(250 * ms), side: waiting(50 * ms)},
	"burst": {wait: patientWait, noDeadline: true, limit: 300, handler: hashing(3 * ms)},
	"costly": {wait: time.Second, noDeadline: true, workers: 2, limit: 4, cpuBound: true, slow: true,
		handler: hashing(40 * ms), side: hashing(ms / 10), sideCPU: ms / 10},
	"streams": {wait: 2 * time.Second, noDeadline: true, workers: 20, limit: 14, slow: true, latency: 300 * ms,
		handler: hashing(0), stream: pooledStream},
	"resent":     {wait: 3 * time.Second, workers: 4, limit: 1, cpuBound: true, slow: true, handler: hashing(10 * ms)},
	"large":      {wait: patientWait, noDeadline: true, limit: 10, handler: holding(20*mib, 500*ms), side: hashing(ms / 10)},
	"heap":       {wait: patientWait, noDeadline: true, limit: 32, handler: holding(64<<10, 10*ms), prepare: keepSteadyHeap},
	"cache":      {wait: patientWait, noDeadline: true, limit: 32, handler: holding(64<<10, 10*ms), prepare: fillPageCache},
	"leak":       {wait: patientWait, noDeadline: true, limit: 32, handler: holding(64<<10, 10*ms), prepare: startLeak},
	"handshakes": {wait: 500 * ms, noDeadline: true, limit: 32, cpuBound: true, handler: hashing(ms / 10)},
}

// machine is what handlers spend: CPU, and time on a dependency.
type machine struct {
	roundsPerMs int
	slowdown    atomic.Int64
}

// hash does a fixed amount of work, so it takes longer on a CPU that is shared.
func (m *machine) hash(d time.Duration) { hashRounds(m.roundsPerMs * int(d) / int(ms)) }

func hashRounds(n int) {
	var block [512]byte
	for range n {
		sum := sha256.Sum256(block[:])
		copy(block[:], sum[:])
	}
}

// calibrate returns the rounds of hashing in a millisecond, from the quickest of
// many tries, since interference only ever adds time.
func calibrate() int {
	const rounds = 1000
	best := time.Hour
	for range 50 {
		start := time.Now()
		hashRounds(rounds)
		best = min(best, time.Since(start))
	}
	return int(rounds * ms / best)
}

func (m *machine) sleep(d time.Duration) { time.Sleep(d * time.Duration(max(1, m.slowdown.Load()))) }

func hashing(d time.Duration) func(*machine) work {
	return func(m *machine) work {
		return func(context.Context) error {
			m.hash(d)
			return nil
		}
	}
}

func waiting(d time.Duration) func(*machine) work {
	return func(m *machine) work {
		return func(context.Context) error {
			m.sleep(d)
			return nil
		}
	}
}

// repeating does the work before each message.
func repeating(do work) streamWork {
	return func(ctx context.Context, send func() error) (err error) {
		for i := 0; i < streamMessages && err == nil; i++ {
			if err = do(ctx); err == nil {
				err = send()
			}
		}
		return err
	}
}

// pooledStream waits for one of 10 slots, and holds it while it streams for 300 ms.
func pooledStream(m *machine) streamWork {
	slots, rest := make(pool, 10), repeating(waiting(300*ms/streamMessages)(m))
	return func(ctx context.Context, send func() error) error {
		return slots.use(ctx, func() error {
			if err := send(); err != nil {
				return err
			}
			return rest(ctx, send)
		})
	}
}

// pool is like database/sql: the wait for a slot ends with the context.
type pool chan struct{}

func (p pool) use(ctx context.Context, do func() error) error {
	select {
	case p <- struct{}{}:
		defer func() { <-p }()
		return do()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *machine) pool(size int, hold func() time.Duration) work {
	slots := make(pool, size)
	return func(ctx context.Context) error {
		return slots.use(ctx, func() error {
			m.sleep(hold())
			return nil
		})
	}
}

// logNormal deals times with σ = 1 from a shuffled deck of quantiles. Independent
// draws would move the capacity by several percent from one trial to the next.
func logNormal(median, most time.Duration) func() time.Duration {
	const size = 512
	deck := make([]time.Duration, size)
	for i, place := range rand.New(rand.NewPCG(1, 1)).Perm(size) {
		z := math.Sqrt2 * math.Erfinv(2*(float64(i)+0.5)/size-1)
		deck[place] = min(time.Duration(float64(median)*math.Exp(z)), most)
	}
	var next atomic.Uint64
	return func() time.Duration { return deck[next.Add(1)%size] }
}

// allocating builds a list of 4,000 objects, half a megabyte, and keeps the last
// 64 lists alive, so that the collector has a heap of pointers to trace.
func allocating(*machine) work {
	type node struct {
		next *node
		_    [120]byte
	}
	var kept [64]atomic.Pointer[node]
	var turn atomic.Uint64
	return func(context.Context) error {
		var list *node
		for range 4000 {
			list = &node{next: list}
		}
		kept[turn.Add(1)%uint64(len(kept))].Store(list)
		return nil
	}
}
