package admission

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/priority"
)

func TestDeadWorkIsRefused(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Controller) {
		canceled, cancel := context.WithCancel(t.Context())
		cancel()
		expired, cancel := context.WithTimeout(t.Context(), 0)
		defer cancel()
		warmUp(t, c)

		for range 100 {
			_, err := c.Acquire(canceled, Request{})
			requireRefused(t, Canceled, err)
			require.ErrorIs(t, err, context.Canceled)
			_, err = c.Acquire(expired, Request{Priority: priority.Critical})
			requireRefused(t, Expired, err)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			_, err = c.Acquire(t.Context(), Request{Deadline: time.Now()})
			requireRefused(t, Expired, err)
		}
		requireRefused(t, Expired, c.Screen(expired, Request{}))
		require.NoError(t, c.Screen(t.Context(), Request{}))
		requireSettled(t, c, warmUpRequests+301)
	})
}

const warmUpRequests = 5000

// warmUp sends enough requests in one tick for most of the next to take the fast path.
func warmUp(t *testing.T, c *Controller) {
	t.Helper()
	mustAcquire(t, c, Request{}).Release(Succeeded)
	synctest.Wait() // the supervisor ticks as it starts, and that tick must not take the count
	for range warmUpRequests - 1 {
		mustAcquire(t, c, Request{}).Release(Succeeded)
	}
	time.Sleep(6 * ms)
	require.NotZero(t, c.root.fastBits.Load())
}

func TestOrderOfService(t *testing.T) {
	inBubble(t, Config{MaxConcurrency: 1}, func(t *testing.T, c *Controller) {
		held := mustAcquire(t, c, Request{})
		low := enqueue(t.Context(), c.Acquire, Request{Priority: priority.Low})
		consumer := enqueue(t.Context(), c.Wait, Request{})
		stream := enqueue(t.Context(), c.Acquire, Request{Stream: true})
		retry := enqueue(t.Context(), c.Acquire, Request{Retry: true})
		first := enqueue(t.Context(), c.Acquire, Request{})
		second := enqueue(t.Context(), c.Acquire, Request{})
		high := enqueue(t.Context(), c.Acquire, Request{Priority: priority.High, Group: "other"})
		critical := enqueue(t.Context(), c.Acquire, Request{Priority: priority.Critical, Retry: true})

		for i, next := range []chan answer{critical, high, first, second, retry, stream, consumer, low} {
			held.Release(Succeeded)
			synctest.Wait()
			require.Len(t, next, 1, "turn %d", i)
			held = (<-next).permit
		}
		held.Release(Succeeded)
		requireSettled(t, c, 9)
		assert.EqualValues(t, 2, c.Stats().Retries)
		assert.EqualValues(t, 8, c.Stats().Waits.Count)
	})
}

func TestFullQueueMakesWayForHigherPriority(t *testing.T) {
	inBubble(t, Config{MaxConcurrency: 1, MaxQueue: 2}, func(t *testing.T, c *Controller) {
		held := mustAcquire(t, c, Request{})
		low := enqueue(t.Context(), c.Acquire, Request{Priority: priority.Low})
		normal := enqueue(t.Context(), c.Acquire, Request{})
		requireRefused(t, QueueFull, c.Screen(t.Context(), Request{Priority: priority.Low}))
		require.NoError(t, c.Screen(t.Context(), Request{Priority: priority.High}))

		high := enqueue(t.Context(), c.Acquire, Request{Priority: priority.High})
		requireRefused(t, QueueFull, (<-low).err)
		_, err := c.Acquire(t.Context(), Request{})
		requireRefused(t, QueueFull, err)

		held.Release(Succeeded)
		(<-high).permit.Release(Succeeded)
		(<-normal).permit.Release(Succeeded)
		requireSettled(t, c, 6)
	})
}

func TestWaitsAreBounded(t *testing.T) {
	for maxWait, want := range map[time.Duration]time.Duration{30 * ms: 30 * ms, 0: 30 * time.Second, time.Minute: time.Minute} {
		inBubble(t, Config{MaxConcurrency: 1, MaxWait: maxWait}, func(t *testing.T, c *Controller) {
			defer mustAcquire(t, c, Request{}).Release(Succeeded)
			start, queued := time.Now(), 0
			_, err := c.Acquire(t.Context(), Request{OnQueue: func() { queued++ }})
			requireRefused(t, QueueTimeout, err)
			assert.InDelta(t, want, time.Since(start), float64(5*ms))
			assert.Equal(t, 1, queued)
		})
	}
}

func TestWaiterWakesAtItsOwnDeadline(t *testing.T) {
	for others, lateBy := range map[int]time.Duration{0: 5 * ms, 100: 5 * ms, 2000: 50 * ms} {
		inBubble(t, Config{MaxConcurrency: 1, MaxWait: time.Hour}, func(t *testing.T, c *Controller) {
			defer mustAcquire(t, c, Request{}).Release(Succeeded)
			start, patient := time.Now(), Request{Deadline: time.Now().Add(time.Minute)}
			var hurried chan answer
			for i := range others + 1 {
				if i == others/2 {
					hurried = enqueue(t.Context(), c.Acquire, Request{Deadline: start.Add(12 * ms)})
				} else {
					enqueue(t.Context(), c.Acquire, patient)
				}
			}
			requireRefused(t, Expired, (<-hurried).err)
			assert.WithinRange(t, time.Now(), start.Add(12*ms), start.Add(12*ms+lateBy))
			assert.Equal(t, others, c.Stats().Queued)
		})
	}
}

func TestDoomedOnlyOnAKnownRouteWithoutRoom(t *testing.T) {
	inBubble(t, Config{MaxConcurrency: 1}, func(t *testing.T, c *Controller) {
		for i := range 40 {
			p := mustAcquire(t, c, Request{Route: []string{"report", ""}[i%2]})
			time.Sleep(100 * ms)
			p.Release(Succeeded)
		}
		hurried := Request{Route: "report", Deadline: time.Now().Add(50 * ms)}
		held := mustAcquire(t, c, hurried)

		_, err := c.Acquire(t.Context(), hurried)
		requireRefused(t, Doomed, err)
		for _, hurried.Route = range []string{"", "new"} {
			next := enqueue(t.Context(), c.Acquire, hurried)
			held.Release(Succeeded)
			a := <-next
			require.NoError(t, a.err)
			held = a.permit
		}
		held.Release(Succeeded)
	})
}

func TestNoSlotIsLostWhenGivingUpMeetsARelease(t *testing.T) {
	const callers, each = 100, 1000
	c := newController(t, Config{MaxConcurrency: 2})
	var running, most atomic.Int32
	var calls sync.WaitGroup
	for caller := range uint64(callers) {
		calls.Go(func() {
			random := rand.New(rand.NewPCG(caller, 0))
			for range each {
				r, soon := Request{Priority: priority.Levels()[random.IntN(4)]}, time.Duration(random.IntN(300))*time.Microsecond
				ctx, cancel := context.WithCancel(t.Context())
				switch random.IntN(3) {
				case 0:
					r.OnQueue = func() { go cancel() }
				case 1:
					r.Deadline = time.Now().Add(soon)
				default:
					cancel()
					ctx, cancel = context.WithTimeout(t.Context(), soon)
				}
				if p, err := c.Acquire(ctx, r); err == nil {
					if n := running.Add(1); n > 2 {
						most.Store(n)
					}
					time.Sleep(soon / 100)
					running.Add(-1)
					p.Release(Succeeded)
				}
				cancel()
			}
		})
	}
	calls.Wait()
	assert.Zero(t, most.Load(), "over the ceiling")
	assert.NotZero(t, c.Stats().Waits.Count)
	requireSettled(t, c, callers*each)
	first, second := mustAcquire(t, c, Request{Priority: priority.Critical}), mustAcquire(t, c, Request{Priority: priority.Critical})
	first.Release(Succeeded)
	second.Release(Succeeded)
}

func TestStalePermitCannotTouchAnotherRequest(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Controller) {
		warmUp(t, c)
		for range 500 {
			stale := mustAcquire(t, c, Request{})
			stale.Release(Succeeded)
			live := mustAcquire(t, c, Request{})
			stale.Release(Failed)
			stale.Detach()
			stale.Pause()
			stale.Resume()
			require.Equal(t, 1, c.Stats().InFlight)
			live.Release(Succeeded)
		}
		Permit{}.Release(Succeeded)
		Permit{}.Detach()
		requireSettled(t, c, warmUpRequests+1000)
	})
}

func TestPermitsCountRightWhateverIsDoneWithThem(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Controller) {
		warmUp(t, c)
		random := rand.New(rand.NewPCG(3, 4))
		for range 500 {
			p, holds, gone := mustAcquire(t, c, Request{}), 1, false
			for range random.IntN(5) {
				switch random.IntN(4) {
				case 0:
					Detach(NewContext(t.Context(), p))
					holds, gone = 0, true
				case 1:
					p.Pause()
					holds = 0
				default:
					if p.Resume(); !gone {
						holds = 1
					}
				}
				s := c.Stats()
				require.Equal(t, [2]int{holds, 1 - holds}, [2]int{s.InFlight, s.Streams})
			}
			p.Release(Outcome(random.IntN(OutcomeCount + 1)))
		}
		requireSettled(t, c, warmUpRequests+500)
	})
}

func TestDetachLetsTheNextRequestIn(t *testing.T) {
	inBubble(t, Config{MaxConcurrency: 1}, func(t *testing.T, c *Controller) {
		poll := mustAcquire(t, c, Request{})
		next := enqueue(t.Context(), c.Acquire, Request{})
		Detach(t.Context())
		require.Empty(t, next)
		poll.Detach()
		(<-next).permit.Release(Failed)
		time.Sleep(time.Minute)
		poll.Release(Succeeded)
		assert.Zero(t, c.Stats().Groups[0].Latency)
	})
}

func TestWaitKeepsOrderAndIsNeverShed(t *testing.T) {
	inBubble(t, Config{MaxConcurrency: 1, MaxQueue: 1, MaxWait: ms}, func(t *testing.T, c *Controller) {
		held := mustAcquire(t, c, Request{})
		var consumers []chan answer
		for range 100 {
			consumers = append(consumers, enqueue(t.Context(), c.Wait, Request{}))
			time.Sleep(10 * ms)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		_, err := c.Wait(ctx, Request{})
		require.ErrorIs(t, err, context.DeadlineExceeded)

		for _, next := range consumers {
			held.Release(Succeeded)
			a := <-next
			require.NoError(t, a.err)
			held = a.permit
		}
		held.Release(Succeeded)
	})
}

func TestWaitHoldsAGreedyConsumerNearTheCapacity(t *testing.T) {
	for _, workers := range []int{4, 200} {
		inBubble(t, Config{}, func(t *testing.T, c *Controller) {
			pool, messages := make(chan struct{}, workers), 600*workers
			var inFlight []int
			start := time.Now()
			var jobs sync.WaitGroup
			for i := range messages {
				p, err := c.Wait(t.Context(), Request{})
				require.NoError(t, err)
				if i > messages/2 && i%50 == 0 {
					inFlight = append(inFlight, c.Stats().InFlight)
				}
				jobs.Go(func() {
					defer p.Release(Succeeded)
					pool <- struct{}{}
					time.Sleep(50 * ms)
					<-pool
				})
			}
			jobs.Wait()
			slices.Sort(inFlight)
			assert.LessOrEqual(t, inFlight[len(inFlight)/2], 2*workers)
			assert.LessOrEqual(t, slices.Max(inFlight), 3*workers, "while a higher limit is on trial")
			assert.Less(t, time.Since(start), 31*time.Second, "a full pool needs 30 s")
		})
	}
}

func TestConsumersDoNotHoldUpRequests(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Controller) {
		s := newService(c, 1000, 5*ms)
		s.offer("api", 300, 3*time.Second, always(Request{}))
		for range 50 {
			s.calls.Go(func() {
				p, err := c.Wait(t.Context(), Request{Priority: priority.Low})
				assert.NoError(t, err)
				time.Sleep(10 * time.Second)
				p.Release(Succeeded)
			})
		}
		time.Sleep(2 * time.Second)
		assert.GreaterOrEqual(t, c.Stats().InFlight, 50)
		assert.InDelta(t, 1, s.success("api"), 0)
	})
}

func TestPanicInOnQueueLosesNoSlot(t *testing.T) {
	inBubble(t, Config{MaxConcurrency: 1}, func(t *testing.T, c *Controller) {
		held := mustAcquire(t, c, Request{})
		for _, first := range []func(){func() {}, func() { held.Release(Succeeded) }} {
			assert.Panics(t, func() { _, _ = c.Acquire(t.Context(), Request{OnQueue: func() { first(); panic("hook") }}) })
		}
		requireSettled(t, c, 3)
	})
}

func TestNamesAreBounded(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Controller) {
		for i := range 2000 {
			name := fmt.Sprint(i)
			mustAcquire(t, c, Request{Group: name, Route: name, Tenant: name}).Release(Succeeded)
		}
		assert.Len(t, c.Stats().Groups, MaxGroups+1)
		requireSettled(t, c, 2000)
	})
}

func TestHintsAreSpreadOut(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Controller) {
		undo := c.RefuseAll(CPU)
		require.True(t, c.Strained())
		hints := map[time.Duration]int{}
		for range 1000 {
			_, err := c.Acquire(t.Context(), Request{})
			var refusal *Refusal
			require.ErrorAs(t, err, &refusal)
			hints[refusal.RetryAfter.Truncate(25*ms)]++
		}
		require.Len(t, hints, 4)
		for hint, n := range hints {
			assert.InDelta(t, 250, n, 100, "hints from %v", hint)
		}
		undo()
		mustAcquire(t, c, Request{}).Release(Succeeded)
	})
}
