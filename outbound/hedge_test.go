package outbound_test

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/outbound"
)

// takes returns a function that answers with value after d.
func takes(d time.Duration, value int, err error) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) {
		select {
		case <-time.After(d):
			return value, err
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// inTurn runs the functions one after another, repeating the last.
func inTurn(fns ...func(context.Context) (int, error)) func(context.Context) (int, error) {
	var calls atomic.Int32
	return func(ctx context.Context) (int, error) { return fns[min(int(calls.Add(1)), len(fns))-1](ctx) }
}

// warm returns a policy that has seen a hundred answers of the given latency.
func warm(t *testing.T, cfg outbound.Config, latency time.Duration) *outbound.Policy {
	p := newPolicy(t, cfg)
	for range 100 {
		_, err := outbound.Do(t.Context(), p, outbound.Read, takes(latency, 0, nil))
		require.NoError(t, err)
	}
	return p
}

// The latency is log-normal with a mean of 5 ms and a deviation of 2 ms, and one
// attempt in twenty is ten times slower.
func TestHedgingCutsTheTail(t *testing.T) {
	const calls = 20000
	measure := func(hedge bool) (p99 time.Duration, load float64) {
		synctest.Test(t, func(t *testing.T) {
			p, latencies := newPolicy(t, outbound.Config{Hedge: hedge}), make([]time.Duration, calls)
			var running sync.WaitGroup
			var attempts atomic.Int64
			for i := range calls {
				time.Sleep(2 * time.Millisecond)
				running.Go(func() {
					start := time.Now()
					_, err := outbound.Do(t.Context(), p, outbound.Read, func(ctx context.Context) (int, error) {
						attempts.Add(1)
						ms := 4.642 * math.Exp(0.385*rand.NormFloat64())
						if rand.IntN(20) == 0 {
							ms *= 10
						}
						return takes(time.Duration(ms*float64(time.Millisecond)), 0, nil)(ctx)
					})
					assert.NoError(t, err)
					latencies[i] = time.Since(start)
				})
			}
			running.Wait()
			slices.Sort(latencies)
			p99, load = latencies[calls*99/100], float64(attempts.Load())/calls
			assert.EqualValues(t, attempts.Load(), p.Stats().Attempts)
		})
		return p99, load
	}
	bare, bareLoad := measure(false)
	hedged, load := measure(true)
	t.Logf("p99 %v without hedges and %v with them, for %.1f%% more attempts", bare, hedged, 100*(load-1))
	assert.Equal(t, 1.0, bareLoad)
	assert.LessOrEqual(t, hedged, bare/3)
	assert.LessOrEqual(t, load, 1.1)
}

func TestWhichAttemptOfAHedgedPairCounts(t *testing.T) {
	const ms = time.Millisecond
	declined := outbound.Definite(errDeclined)
	for name, c := range map[string]struct {
		effect        outbound.Effect
		first, second func(context.Context) (int, error)
		value         int
		err           error
		took          time.Duration
	}{
		"the hedge":                      {outbound.Read, hang, takes(5*ms, 2, nil), 2, nil, 11 * ms},
		"the first":                      {outbound.Read, takes(8*ms, 1, nil), hang, 1, nil, 8 * ms},
		"not a quick failure":            {outbound.Read, takes(50*ms, 1, nil), takes(0, 2, errDown), 1, nil, 50 * ms},
		"the hedge, after a failure":     {outbound.Read, takes(8*ms, 1, errDown), takes(20*ms, 2, nil), 2, nil, 26 * ms},
		"a read's business error":        {outbound.Read, hang, takes(0, 2, declined), 2, errDeclined, 6 * ms},
		"not a keyed write's conflict":   {outbound.Idempotent, takes(50*ms, 1, nil), takes(0, 2, declined), 1, nil, 50 * ms},
		"a conflict beside a lost write": {outbound.Idempotent, takes(50*ms, 1, errDown), takes(0, 2, declined), 2, outbound.ErrOutcomeUnknown, 50 * ms},
		"an unsent first, a lost hedge":  {outbound.Idempotent, takes(50*ms, 1, outbound.NotSent(errDown)), takes(0, 2, errDown), 1, outbound.ErrOutcomeUnknown, 50 * ms},
		"a write has no hedge":           {outbound.Write, takes(50*ms, 1, nil), takes(0, 2, nil), 1, nil, 50 * ms},
	} {
		bubble(t, name, func(t *testing.T) {
			p := warm(t, outbound.Config{Hedge: true, MaxAttempts: 2}, 5*ms)
			start := time.Now()
			value, err := outbound.Do(t.Context(), p, c.effect, inTurn(c.first, c.second))
			assert.Equal(t, c.value, value)
			assert.ErrorIs(t, err, c.err)
			assert.InDelta(t, c.took, time.Since(start), float64(ms))
			s := p.Stats()
			assert.Equal(t, c.effect != outbound.Write, s.Hedges == 1)
			assert.Equal(t, c.value == 2, s.HedgesWon == 1)
			assert.Zero(t, s.InFlight)
		})
	}
}

func TestHedgesAreRetries(t *testing.T) {
	slow := takes(100*time.Millisecond, 0, nil)
	bubble(t, "they are numbered, and a refusal does not win", func(t *testing.T) {
		p, number := warm(t, outbound.Config{Hedge: true, Internal: true}, time.Millisecond), 0
		require.NoError(t, p.Run(t.Context(), outbound.Call{Effect: outbound.Read, Hedge: func(a outbound.Attempt) (outbound.Result, func()) {
			number = a.Number
			return refused, func() { t.Error("the refusal was adopted") }
		}}, func(outbound.Attempt) outbound.Result { time.Sleep(time.Second); return answered }))
		assert.Equal(t, 2, number)
	})
	bubble(t, "they are paid for, and leave a token", func(t *testing.T) {
		p := warm(t, outbound.Config{Hedge: true}, time.Millisecond)
		require.EqualValues(t, 13, p.Stats().Budget)
		var calls sync.WaitGroup
		for range 100 {
			calls.Go(func() { _, _ = outbound.Do(t.Context(), p, outbound.Read, slow) })
		}
		calls.Wait()
		assert.EqualValues(t, 12, p.Stats().Hedges)
	})
	bubble(t, "they stop while the dependency sheds", func(t *testing.T) {
		p := warm(t, outbound.Config{Hedge: true}, time.Millisecond)
		repeat(t.Context(), p, 1, limited)
		_, _ = outbound.Do(t.Context(), p, outbound.Read, slow)
		assert.Zero(t, p.Stats().Hedges)
		assert.Zero(t, p.Stats().HedgeDelay)
		time.Sleep(10 * time.Second)
		_, _ = outbound.Do(t.Context(), p, outbound.Read, slow)
		assert.EqualValues(t, 1, p.Stats().Hedges)
	})
}

func TestAPanicInAHedgedPairReachesTheCaller(t *testing.T) {
	boom := func(context.Context) (int, error) { time.Sleep(20 * time.Millisecond); panic("boom") }
	for name, fn := range map[string]func(context.Context) (int, error){"first": inTurn(boom, hang), "hedge": inTurn(hang, boom)} {
		bubble(t, name, func(t *testing.T) {
			p := warm(t, outbound.Config{Hedge: true}, time.Millisecond)
			start := time.Now()
			assert.PanicsWithValue(t, "boom", func() { _, _ = outbound.Do(t.Context(), p, outbound.Read, fn) })
			assert.Less(t, time.Since(start), time.Second)
			assert.Zero(t, p.Stats().InFlight)
		})
	}
}

// Without Config.Hedge, Do never runs its function twice at once.
func TestDoInterruptsAReadOnlyWhileAttemptsHang(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		p := warm(t, outbound.Config{}, 5*time.Millisecond)
		read := func(fns ...func(context.Context) (int, error)) error {
			var running atomic.Int32
			fn := inTurn(fns...)
			_, err := outbound.Do(within(t, time.Second), p, outbound.Read, func(ctx context.Context) (int, error) {
				assert.EqualValues(t, 1, running.Add(1))
				defer running.Add(-1)
				return fn(ctx)
			})
			return err
		}
		slow, prompt := takes(700*time.Millisecond, 0, nil), takes(5*time.Millisecond, 0, nil)
		assert.NoError(t, read(slow), "a slow read has all its time")
		assert.ErrorIs(t, read(hang, prompt), context.DeadlineExceeded)
		assert.NoError(t, read(hang, prompt))
		assert.EqualValues(t, 1, p.Stats().Retries)
		time.Sleep(10 * time.Second)
		assert.NoError(t, read(slow))
	})
}
