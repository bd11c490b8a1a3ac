package lifo_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/lifo"
)

const ms = time.Millisecond

// bench is a queue with a clock, in front of a service of 1 ms latency.
type bench struct {
	lifo.Queue[int]
	now    time.Time
	pushed int
	// patience is the wait after which callers leave. With 0 they never do.
	patience time.Duration
}

func newBench() *bench { return &bench{now: time.Unix(1e9, 0)} }

// run pushes and pops a number of entries every 5 ms.
func (b *bench) run(span time.Duration, pushes, pops int) {
	for end := b.now.Add(span); b.now.Before(end); b.now = b.now.Add(5 * ms) {
		for range pushes {
			b.pushed++
			b.Push(b.now, &lifo.Entry[int]{Value: b.pushed})
		}
		for range pops {
			b.Pop()
		}
		for b.patience > 0 && b.LongestWait(b.now) >= b.patience {
			b.Drop(b.now, b.Oldest())
		}
		b.Review(b.now, ms)
	}
}

// runUntil runs until the queue is in a mode, which must happen within the span.
func (b *bench) runUntil(t *testing.T, mode lifo.Mode, span time.Duration, pushes, pops int) {
	t.Helper()
	for end := b.now.Add(span); b.Mode() != mode && b.now.Before(end); {
		b.run(5*ms, pushes, pops)
	}
	require.Equal(t, mode, b.Mode())
}

func TestBurstStaysInOrder(t *testing.T) {
	b := newBench()
	b.run(5*ms, 1000, 0)
	for next := 1; b.Len() > 5; next += 5 {
		require.Equal(t, next, b.Next().Value)
		b.run(5*ms, 3, 5)
	}
	assert.False(t, b.Standing())
}

func TestGrowingQueueStaysInOrderWhileNobodyIsLost(t *testing.T) {
	b := newBench()
	for next := 1; next < 5000; next += 5 {
		b.run(5*ms, 15, 5)
		require.Equal(t, lifo.FIFO, b.Mode())
		require.Equal(t, next+5, b.Next().Value)
	}
}

func TestLosingQueueServesNewestFirstUntilItCatchesUp(t *testing.T) {
	b := newBench()
	b.patience = 100 * ms
	b.run(100*ms, 15, 5)
	assert.False(t, b.Standing(), "nobody has left yet")
	b.runUntil(t, lifo.LIFO, 100*ms, 15, 5)
	assert.InDelta(t, b.patience, b.Patience(), float64(5*ms))
	b.run(5*ms, 1, 0)
	assert.Equal(t, b.pushed, b.Pop().Value)
	b.runUntil(t, lifo.Shedding, 50*ms, 15, 5)

	b.runUntil(t, lifo.FIFO, 2*time.Second, 4, 5)
	b.run(5*ms, 2, 0)
	assert.Equal(t, b.pushed-1, b.Pop().Value)
}

func TestBurstThatLosesCallersIsNotShed(t *testing.T) {
	b := newBench()
	b.patience = 100 * ms
	b.run(5*ms, 200, 0)
	b.runUntil(t, lifo.LIFO, 150*ms, 3, 5)
	for range 400 {
		b.run(5*ms, 3, 5)
		require.NotEqual(t, lifo.Shedding, b.Mode())
	}
	assert.Equal(t, lifo.FIFO, b.Mode())
}

func TestBacklogThatItsCallersWillWaitOutIsNotShed(t *testing.T) {
	for expected, mode := range map[time.Duration]lifo.Mode{0: lifo.Shedding, 10 * time.Second: lifo.LIFO} {
		b := newBench()
		b.Stand(b.now, 20*ms)
		b.Expect(expected)
		b.run(200*ms, 15, 5)
		assert.Equal(t, mode, b.Mode(), "expecting %v", expected)
	}
}

func TestQueueThatIsServedInClumpsSheds(t *testing.T) {
	b := newBench()
	b.patience = 100 * ms
	for range 15 {
		b.run(30*ms, 2, 0)
		b.run(5*ms, 2, 5)
	}
	assert.Equal(t, lifo.Shedding, b.Mode())
}

func TestSheddingIsRetestedAtGrowingIntervals(t *testing.T) {
	b := newBench()
	b.patience = 100 * ms
	for _, spell := range []float64{1, 2, 4, 8, 8} {
		b.runUntil(t, lifo.Shedding, 300*ms, 15, 5)
		start := b.now
		b.runUntil(t, lifo.LIFO, time.Minute, 15, 5)
		assert.InDelta(t, spell, b.now.Sub(start).Seconds(), 0)
	}
}

func TestOnlyLossesAfterARealWaitMakeAQueueStand(t *testing.T) {
	for name, c := range map[string]struct {
		waited         time.Duration
		behind, stands bool
	}{
		"left at once":               {},
		"left while an older waited": {waited: 15 * ms, behind: true},
		"left as the oldest":         {waited: 15 * ms, stands: true},
	} {
		b := newBench()
		if c.behind {
			b.run(50*ms, 1, 0)
		}
		for range 20 {
			e := new(lifo.Entry[int])
			b.Push(b.now, e)
			b.run(c.waited, 0, 0)
			require.True(t, b.Drop(b.now, e))
			b.Review(b.now, ms)
		}
		assert.Equal(t, c.stands, b.Standing(), name)
	}
}

func TestRareLossesAreTolerated(t *testing.T) {
	for served, stands := range map[int]bool{10: false, 4: true} {
		b := newBench()
		b.run(5*ms, 20, 0)
		stood := false
		for range 100 {
			b.Lose()
			b.run(5*ms, served, served)
			stood = stood || b.Standing()
		}
		assert.Equal(t, stands, stood, "one loss to %d served", served)
	}
}

func TestClockJumps(t *testing.T) {
	for _, jump := range []time.Duration{-time.Hour, time.Hour} {
		b := newBench()
		b.patience = 100 * ms
		b.runUntil(t, lifo.Shedding, 300*ms, 15, 5)
		b.now = b.now.Add(jump)
		assert.GreaterOrEqual(t, b.Oldest().Waited(b.now), time.Duration(0))
		b.patience = 0
		b.run(time.Second, 1, 5)
		assert.False(t, b.Standing())
	}
}

func TestAgreesWithASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	b := newBench()
	var model, gone []*lifo.Entry[int]
	stood := false
	for step := range 20000 {
		switch op := random.IntN(10); {
		case op < 3+step/1000%2*4:
			model = append(model, &lifo.Entry[int]{Value: step})
			b.Push(b.now, model[len(model)-1])
		case len(model) == 0:
			require.Nil(t, b.Pop())
		case op >= 8:
			i := random.IntN(len(model)) * (op - 8) // the oldest, which is a loss, or any
			require.True(t, b.Drop(b.now, model[i]))
			gone, model = append(gone, model[i]), slices.Delete(model, i, i+1)
			require.False(t, b.Drop(b.now, gone[random.IntN(len(gone))]))
		default:
			i := 0
			if b.Standing() {
				i, stood = len(model)-1, true
			}
			require.Same(t, model[i], b.Pop())
			model = slices.Delete(model, i, i+1)
		}
		b.now = b.now.Add(ms / 4)
		b.Review(b.now, ms)
		require.Equal(t, len(model), b.Len())
	}
	assert.True(t, stood)
}

func TestPushingTwicePanics(t *testing.T) {
	b, e := newBench(), new(lifo.Entry[int])
	b.Push(b.now, e)
	assert.Panics(t, func() { b.Push(b.now, e) })
}

func TestPatienceFollowsTheService(t *testing.T) {
	assert.Equal(t, 5*ms, lifo.ShortPatience(0, 0))
	assert.Equal(t, 5*ms, lifo.ShortPatience(ms/10, 50000))
	assert.Equal(t, 40*ms, lifo.ShortPatience(200*ms, 1500))
	assert.Equal(t, 15*time.Second, lifo.ShortPatience(5*time.Second, 0.2))
	assert.Equal(t, 30*time.Second, lifo.LongPatience(0))
	assert.Equal(t, 30*time.Second, lifo.LongPatience(200*ms))
	assert.Equal(t, 200*time.Second, lifo.LongPatience(2*time.Second))
	assert.Equal(t, 100*time.Hour, lifo.LongPatience(1<<62), "no overflow")
}
