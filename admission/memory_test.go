package admission

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/priority"
	"github.com/headgate-go/headgate/shed"
)

const (
	mib       = 1 << 20
	container = 512 * mib
)

// heap is a model of a process's memory, and the meter that reads it.
type heap struct {
	ctrl       *Controller
	log        logbook
	goMemLimit bool
	unreadable bool
	calls      sync.WaitGroup
	flows      uint64 // offered so far

	mu                  sync.Mutex
	inUse, garbage      int64
	live, peak          int64
	collections, forced uint64
	lastForced          time.Time
	sent, served        map[string]int
	longestWait         time.Duration
}

// withHeap runs a test on virtual time, in a process that starts with base bytes.
func withHeap(t *testing.T, config Config, base int64, test func(t *testing.T, h *heap)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		h := &heap{inUse: base, live: base, sent: map[string]int{}, served: map[string]int{}}
		config.Logger = slog.New(&h.log)
		h.ctrl = newController(t, config)
		h.ctrl.memory.meter = h
		h.ctrl.findMemoryAllowance()
		test(t, h)
	})
}

func (h *heap) Sample(time.Time, int64) shed.MemoryReading {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.unreadable {
		return shed.MemoryReading{Err: errors.New("no such file")}
	}
	return shed.MemoryReading{Allowance: container, Live: h.live, Held: h.inUse + h.garbage, Collections: h.collections, GarbageCounts: !h.goMemLimit}
}

func (h *heap) Collect() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.lastForced) >= 50*ms {
		h.lastForced, h.forced = time.Now(), h.forced+1
		h.collectLocked()
	}
}

func (h *heap) collectLocked() { h.live, h.garbage, h.collections = h.inUse, 0, h.collections+1 }

// allocate collects as the runtime does: at twice the live heap, or at GOMEMLIMIT.
func (h *heap) allocate(bytes int64) (free func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.inUse += bytes
	if held := h.inUse + h.garbage; held > 2*h.live || h.goMemLimit && held > container {
		h.collectLocked()
	}
	h.peak = max(h.peak, h.inUse+h.garbage)
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.inUse, h.garbage = h.inUse-bytes, h.garbage+bytes
	}
}

// flow is a stream of requests that each hold memory for a time. Callers wait 2 s.
type flow struct {
	Request
	perSecond   float64
	bytes       int64
	early, held time.Duration // before and after it allocates
}

func (h *heap) offer(span time.Duration, flows ...flow) {
	for _, f := range flows {
		// With a shared source, the scheduler would decide which flow gets which gaps.
		h.flows++
		random := rand.New(rand.NewPCG(1, h.flows))
		h.calls.Go(func() {
			for end := time.Now().Add(span); time.Now().Before(end); {
				h.calls.Go(func() { h.call(f) })
				time.Sleep(time.Duration(random.ExpFloat64() / f.perSecond * float64(time.Second)))
			}
		})
	}
	time.Sleep(span)
}

func (h *heap) call(f flow) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if f.Buffered {
		defer h.allocate(f.Size)()
	}
	permit, err := h.ctrl.Acquire(ctx, f.Request)
	if err == nil {
		time.Sleep(f.early)
		free := h.allocate(f.bytes)
		time.Sleep(f.held)
		free()
		permit.Release(Succeeded)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sent[f.Route]++
	if h.longestWait = max(h.longestWait, permit.Waited()); err == nil && ctx.Err() == nil {
		h.served[f.Route]++
	}
}

func (h *heap) success(route string) float64 {
	h.calls.Wait()
	return float64(h.served[route]) / float64(h.sent[route])
}

func (f flow) at(perSecond float64) flow { f.perSecond = perSecond; return f }

var (
	largeCalls = flow{Request: Request{Route: "large"}, perSecond: 60, bytes: 20 * mib, held: 500 * ms}
	cheapCalls = flow{Request: Request{Route: "cheap"}, perSecond: 300, bytes: 64 << 10, held: 10 * ms}
)

func TestHungryRequestsAreHeldWithinTheAllowance(t *testing.T) {
	critical := cheapCalls
	critical.Route, critical.Priority = "critical", priority.Critical
	for name, c := range map[string]struct {
		base       int64
		goMemLimit bool
	}{
		"in a cgroup":         {8 * mib, false},
		"under GOMEMLIMIT":    {8 * mib, true},
		"beside a large heap": {200 * mib, false},
	} {
		flood := func(h *heap) {
			h.goMemLimit = c.goMemLimit
			h.offer(3*time.Second, largeCalls.at(6), cheapCalls, critical)
			h.offer(12*time.Second, largeCalls, cheapCalls, critical)
		}
		t.Run(name, func(t *testing.T) {
			withHeap(t, Config{Mode: Observe}, c.base, func(t *testing.T, h *heap) {
				flood(h)
				assert.Equal(t, 1.0, h.success("large"))
				assert.Greater(t, h.peak, int64(container), "control")
				assert.Positive(t, h.ctrl.Stats().WouldRefuse[priority.Normal.Index()][Memory])
				assert.Zero(t, h.forced)
			})
			withHeap(t, Config{}, c.base, func(t *testing.T, h *heap) {
				flood(h)
				during := h.ctrl.Stats()
				assert.Equal(t, 1.0, h.success("critical"))
				assert.Greater(t, h.success("cheap"), 0.95)
				assert.LessOrEqual(t, h.peak, int64(container))
				assert.Greater(t, h.served["large"], 12*15)
				assert.True(t, during.MemoryShort)
				assert.Positive(t, during.Refused[priority.Normal.Index()][Memory])
				assert.Greater(t, during.RequestMemory, int64(container/8))

				time.Sleep(10 * time.Second)
				assert.Zero(t, h.ctrl.Stats().RequestMemory)
				assert.Subset(t, h.log.lines(), []string{"admission: memory is short", "admission: memory is no longer short"})
			})
		})
	}
}

func TestMemoryGoesToTheHigherPriority(t *testing.T) {
	withHeap(t, Config{}, 8*mib, func(t *testing.T, h *heap) {
		high := largeCalls.at(8)
		high.Route, high.Priority = "high", priority.High
		h.offer(3*time.Second, largeCalls.at(4), high)
		h.offer(12*time.Second, largeCalls, high)
		assert.Equal(t, 1.0, h.success("high"))
		assert.Less(t, h.success("large"), 0.6)
		assert.LessOrEqual(t, h.peak, int64(container))
	})
}

func TestAStatedSizeIsReservedBeforeAnythingIsLearnt(t *testing.T) {
	for _, size := range []int64{0, 20 * mib} {
		withHeap(t, Config{}, 8*mib, func(t *testing.T, h *heap) {
			upload := flow{Request: Request{Route: "upload", Size: size}, bytes: 20 * mib, early: ms, held: 200 * ms}
			for range 40 {
				h.calls.Go(func() { h.call(upload) })
			}
			assert.Equal(t, 1.0, h.success("upload"))
			assert.Equal(t, size == 0, h.peak > container, "size %d, peak %d MiB", size, h.peak/mib)
		})
	}
}

func TestSmallRequestsDoNotWaitForTheMemoryThatOthersClaim(t *testing.T) {
	withHeap(t, Config{}, 8*mib, func(t *testing.T, h *heap) {
		for range 10 {
			h.calls.Go(func() { h.call(flow{Request: Request{Size: 1 << 40}, held: time.Minute}) })
		}
		time.Sleep(10 * ms)
		require.Positive(t, h.ctrl.Stats().Queued)
		permit := mustAcquire(t, h.ctrl, Request{Size: 100})
		assert.Zero(t, permit.Waited())
		permit.Release(Succeeded)
		h.calls.Wait()
	})
}

func TestALearntMemorySizeIsReservedBeforeItIsAllocated(t *testing.T) {
	late := largeCalls
	late.early, late.held = 200*ms, 100*ms
	for _, learnt := range []bool{false, true} {
		withHeap(t, Config{}, 8*mib, func(t *testing.T, h *heap) {
			if learnt {
				h.call(late)
			}
			for range 36 {
				h.calls.Go(func() { h.call(late) })
			}
			assert.Equal(t, 1.0, h.success("large"))
			assert.Equal(t, learnt, h.peak <= container, "peak %d MiB", h.peak/mib)
		})
	}
}

func TestWaitingMessagesCount(t *testing.T) {
	for _, unreadable := range []bool{true, false} {
		withHeap(t, Config{MaxConcurrency: 4}, 8*mib, func(t *testing.T, h *heap) {
			h.goMemLimit, h.unreadable = true, unreadable
			h.offer(5*time.Second, flow{Request: Request{Route: "message", Size: 4 * mib, Buffered: true}, perSecond: 200, held: 100 * ms})
			assert.Greater(t, h.success("message"), 0.1)
			assert.Equal(t, unreadable, h.peak > container, "peak %d MiB", h.peak/mib)
			assert.Equal(t, unreadable, h.ctrl.Stats().Refused[priority.Normal.Index()][Memory] == 0)
			if unreadable {
				assert.Contains(t, h.log.lines(), "admission: memory use cannot be read, so the memory rule is off")
			}
		})
	}
}

func TestAHealthyLargeHeapIsLeftAlone(t *testing.T) {
	withHeap(t, Config{}, container*8/10, func(t *testing.T, h *heap) {
		h.goMemLimit = true
		for range 30 {
			h.offer(time.Second, cheapCalls)
			require.False(t, h.ctrl.Strained())
		}
		assert.Equal(t, 1.0, h.success("cheap"))
		assert.Zero(t, h.longestWait)
		assert.Empty(t, h.log.lines())
	})
}

func TestMemoryThatRequestsDoNotHoldRefusesNothing(t *testing.T) {
	crowd, streamed := cheapCalls, cheapCalls.at(50)
	crowd.bytes, crowd.held = 16<<10, time.Second
	streamed.Size, streamed.held = 1<<30, time.Second
	for name, c := range map[string]struct {
		flow flow
		leak int64
	}{
		"a leak":                      {cheapCalls, container * 94 / 100},
		"a leak beside many requests": {crowd, container * 94 / 100},
		"uploads that are streamed":   {streamed, 0},
	} {
		t.Run(name, func(t *testing.T) {
			withHeap(t, Config{}, 8*mib, func(t *testing.T, h *heap) {
				h.goMemLimit = true
				h.calls.Go(func() {
					for range 40 {
						time.Sleep(100 * ms)
						h.allocate(c.leak / 40)
					}
				})
				h.offer(15*time.Second, c.flow)
				h.mu.Lock()
				clear(h.sent)
				clear(h.served)
				h.mu.Unlock()
				h.offer(10*time.Second, c.flow)
				assert.False(t, h.ctrl.Stats().MemoryShort)
				assert.Equal(t, 1.0, h.success("cheap"))
				if c.leak > 0 {
					assert.Contains(t, h.log.lines(), "admission: memory is nearly full, and requests are not the cause")
				}
			})
		})
	}
}

func TestAMemoryAllowanceInTheWrongUnitIsAnError(t *testing.T) {
	for _, bytes := range []int64{-1, 512} {
		_, err := New(Config{MemoryAllowance: bytes})
		assert.ErrorContains(t, err, "Config.MemoryAllowance")
	}
}
