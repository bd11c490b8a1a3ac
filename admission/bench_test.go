package admission

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/priority"
)

func BenchmarkAdmit(b *testing.B) {
	withDeadline, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	for _, run := range []struct {
		name    string
		config  Config
		ctx     context.Context
		request Request
	}{
		{"idle", Config{}, context.Background(), Request{}},
		{"deadline", Config{}, withDeadline, Request{}},
		{"names", Config{}, context.Background(), Request{Route: "GET /a", Group: "g", Tenant: "t"}},
		{"ceiling", Config{MaxConcurrency: 1000}, context.Background(), Request{Route: "GET /a"}},
	} {
		b.Run(run.name, func(b *testing.B) {
			c := newController(b, run.config)
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					p, _ := c.Acquire(run.ctx, run.request)
					p.Release(Succeeded)
				}
			})
		})
	}
}

// BenchmarkPaced has far more goroutines than CPUs, so that their starts are paced.
// A MaxQueue keeps them from sharing decisions.
func BenchmarkPaced(b *testing.B) {
	for name, config := range map[string]Config{"in batches": {}, "singly": {MaxQueue: 1 << 16}} {
		b.Run(name, func(b *testing.B) {
			c := newController(b, config)
			b.SetParallelism(5000)
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					p, _ := c.Acquire(context.Background(), Request{Priority: priority.Low})
					runtime.Gosched()
					p.Release(Succeeded)
				}
			})
		})
	}
}

// BenchmarkRefuse also reports what the refusals leave on the heap.
func BenchmarkRefuse(b *testing.B) {
	c := newController(b, Config{MaxConcurrency: 1, MaxQueue: 1, MaxWait: time.Hour})
	defer crowd(b, c, 1)()
	before := liveHeap()
	b.ReportAllocs()
	for b.Loop() {
		if p, err := c.Acquire(context.Background(), Request{Retry: true}); err == nil {
			p.Release(Succeeded)
			b.Fatal("admitted")
		}
	}
	b.ReportMetric(liveHeap()-before, "B-kept")
}

// BenchmarkQueue times joining and leaving a queue of a given length, and reports
// the heap that each waiter takes and that is kept once they have all gone.
func BenchmarkQueue(b *testing.B) {
	for _, waiters := range []int{100, 100_000} {
		b.Run(fmt.Sprint(waiters), func(b *testing.B) {
			c := newController(b, Config{MaxConcurrency: 1, MaxQueue: waiters + 1, MaxWait: time.Hour})
			parked := heapOfParkedGoroutines(waiters)
			before := liveHeap()
			disperse := crowd(b, c, waiters)
			each := (liveHeap() - before - parked) / float64(waiters)
			for b.Loop() {
				ctx, cancel := context.WithCancel(context.Background())
				_, err := c.Acquire(ctx, Request{OnQueue: cancel})
				require.ErrorIs(b, err, context.Canceled)
			}
			disperse()
			b.ReportMetric(each, "B/waiter")
			b.ReportMetric(liveHeap()-before, "B-kept")
		})
	}
}

// crowd takes the only slot and queues waiters behind it, until disperse is called.
func crowd(b *testing.B, c *Controller, waiters int) (disperse func()) {
	b.Helper()
	held := mustAcquire(b, c, Request{})
	ctx, cancel := context.WithCancel(context.Background())
	var queued, gone sync.WaitGroup
	queued.Add(waiters)
	request := Request{Deadline: time.Now().Add(time.Hour), OnQueue: queued.Done}
	for range waiters {
		gone.Go(func() { _, _ = c.Acquire(ctx, request) })
	}
	queued.Wait()
	return func() {
		cancel()
		gone.Wait()
		held.Release(Succeeded)
	}
}

// heapOfParkedGoroutines is what blocked goroutines cost beyond their records,
// which the runtime keeps for reuse.
func heapOfParkedGoroutines(n int) float64 {
	var parked, gone sync.WaitGroup
	release := make(chan struct{})
	parked.Add(n)
	for range n {
		gone.Go(func() {
			parked.Done()
			<-release
		})
	}
	parked.Wait()
	during := liveHeap()
	close(release)
	gone.Wait()
	return during - liveHeap()
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the second empties sync.Pool
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}
