package outbound_test

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
)

func TestOnlyWhatIsSafeIsRetried(t *testing.T) {
	type results = []outbound.Result
	declined := outbound.Result{Outcome: outbound.Answered, Err: errDeclined}
	for name, c := range map[string]struct {
		internal bool
		effect   outbound.Effect
		results  results
		attempts int
		want     error
	}{
		"a write that may have run":     {true, outbound.Write, results{failed}, 1, outbound.ErrOutcomeUnknown},
		"a write that was not sent":     {false, outbound.Write, results{unsent}, 4, outbound.ErrNotSent},
		"our own server's refusal":      {true, outbound.Write, results{refused}, 4, outbound.ErrNotSent},
		"a third party's refusal":       {false, outbound.Write, results{refused}, 1, outbound.ErrOutcomeUnknown},
		"a refusal, then a failure":     {true, outbound.Write, results{refused, failed}, 2, outbound.ErrOutcomeUnknown},
		"a failure, then refusals":      {true, outbound.Idempotent, results{failed, refused}, 4, outbound.ErrOutcomeUnknown},
		"a failure, then an answer":     {true, outbound.Idempotent, results{failed, answered}, 2, nil},
		"a failure, then a decline":     {true, outbound.Idempotent, results{failed, declined}, 2, outbound.ErrOutcomeUnknown},
		"a decline":                     {true, outbound.Read, results{declined}, 1, errDeclined},
		"a failure that is called last": {true, outbound.Read, results{{Final: true}}, 1, outbound.ErrOutcomeUnknown},
	} {
		bubble(t, name, func(t *testing.T) {
			attempts, err := script(t.Context(), newPolicy(t, outbound.Config{Internal: c.internal}), c.effect, c.results...)
			assert.Equal(t, c.attempts, attempts)
			assert.ErrorIs(t, err, c.want)
		})
	}
}

// Whatever happens and in whatever order, a write runs at most once, "not sent"
// is true, and nothing stays held.
func TestNotSentIsNeverFalse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPolicy(t, outbound.Config{Internal: true, MaxAttempts: 2, MaxConcurrency: 5})
		var callers sync.WaitGroup
		for seed := range uint64(8) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 1))
				for i := range 1000 {
					time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(500))*time.Millisecond)
					effect, ran := outbound.Effect(random.IntN(3)), 0
					err := p.Run(ctx, outbound.Call{Effect: effect}, func(a outbound.Attempt) outbound.Result {
						time.Sleep(min(a.Timeout, time.Duration(random.IntN(100))*time.Millisecond))
						if random.IntN(20) == 0 {
							cancel()
						}
						result := answered
						if random.IntN(1000) < i { // from healthy to down
							result = []outbound.Result{failed, unsent, refused}[random.IntN(3)]
						}
						if result == answered || result == failed {
							ran++
						}
						return result
					})
					cancel()
					assert.False(t, effect == outbound.Write && ran > 1, "a second charge")
					if err != nil {
						assert.Equal(t, ran == 0, failureOf(t, err).Is(outbound.ErrNotSent))
					}
				}
			})
		}
		callers.Wait()
		s := p.Stats()
		assert.Zero(t, s.InFlight)
		assert.NotContains(t, s.Failures[:outbound.ReasonBulkheadFull+1], uint64(0), "some way to fail was not reached")
	})
}

func TestBreakerRefusingARetryLeavesTheOutcomeUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPolicy(t, outbound.Config{})
		_, err := outbound.Do(t.Context(), p, outbound.Idempotent, func(ctx context.Context) (int, error) {
			repeat(t.Context(), p, 20, failed)
			return hang(ctx)
		})
		assert.Equal(t, outbound.ReasonBreakerOpen, failureOf(t, err).Reason)
		assert.ErrorIs(t, err, outbound.ErrOutcomeUnknown)
	})
}

func TestAnInnerCallDoesNotSpeakForTheOuter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, outer, charges := newPolicy(t, outbound.Config{}), newPolicy(t, outbound.Config{}), 0
		_, err := outbound.Do(t.Context(), outer, outbound.Write, func(ctx context.Context) (int, error) {
			charges++
			return outbound.Do(ctx, inner, outbound.Write, func(context.Context) (int, error) {
				return 0, fmt.Errorf("dialing: %w", outbound.NotSent(&fs.PathError{Err: errDown}))
			})
		})
		assert.Equal(t, 1, charges)
		assert.NotErrorIs(t, err, outbound.ErrNotSent)
		assert.ErrorIs(t, err, outbound.ErrOutcomeUnknown)
		assert.ErrorIs(t, err, errDown)
		assert.ErrorAs(t, err, new(*fs.PathError))
	})
}

func TestDefiniteErrorsComeBackAsTheyWere(t *testing.T) {
	_, err := outbound.Do(t.Context(), newPolicy(t, outbound.Config{}), outbound.Read,
		func(context.Context) (int, error) { return 0, outbound.Definite(errDeclined) })
	assert.Same(t, errDeclined, err)
	assert.NoError(t, outbound.Definite(nil))
	assert.NoError(t, outbound.NotSent(nil))
}

// waits returns, for each retry, the sorted waits of 1,000 callers before it.
func waits(t *testing.T, attempts int, deadline time.Duration, result outbound.Result) [][]time.Duration {
	all := make([][]time.Duration, attempts-1)
	for range 1000 {
		p := newPolicy(t, outbound.Config{Internal: true, MaxAttempts: attempts, NoBreaker: true})
		var last time.Time
		_ = p.Run(within(t, deadline), outbound.Call{}, func(a outbound.Attempt) outbound.Result {
			if a.Number > 1 {
				all[a.Number-2] = append(all[a.Number-2], time.Since(last))
			}
			if attempts > 4 {
				repeat(t.Context(), p, 10, answered) // pays for the next retry
			}
			last = time.Now()
			return result
		})
	}
	for _, w := range all {
		require.Len(t, w, 1000)
		slices.Sort(w)
	}
	return all
}

func assertEven(t *testing.T, sorted []time.Duration, from, to time.Duration) {
	t.Helper()
	assert.GreaterOrEqual(t, sorted[0], from)
	assert.LessOrEqual(t, sorted[999], to)
	for tenth := 1; tenth < 10; tenth++ { // the tolerance is over six standard deviations
		assert.InDelta(t, float64(tenth)/10, float64(sorted[100*tenth]-from)/float64(to-from), 0.1)
	}
}

func TestFullJitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for i, w := range waits(t, 10, time.Hour, refused) {
			assertEven(t, w, 0, min(100*time.Millisecond<<i, 10*time.Second))
		}
	})
}

func TestHints(t *testing.T) {
	hinted := func(hint time.Duration) outbound.Result {
		return outbound.Result{Outcome: outbound.Refused, RetryAfter: hint}
	}
	bubble(t, "retries are spread out and never early", func(t *testing.T) {
		assertEven(t, waits(t, 2, time.Hour, hinted(50*time.Millisecond))[0], 50*time.Millisecond, 150*time.Millisecond)
		assertEven(t, waits(t, 2, time.Hour, hinted(time.Second))[0], time.Second, 1500*time.Millisecond)
		assertEven(t, waits(t, 2, time.Second, hinted(800*time.Millisecond))[0], 800*time.Millisecond, 850*time.Millisecond)
	})
	bubble(t, "a hopeless wait returns at once", func(t *testing.T) {
		for _, hint := range []time.Duration{890 * time.Millisecond, time.Second, wire.MaxHint, 1<<63 - 1} {
			p, start := newPolicy(t, outbound.Config{Internal: true}), time.Now()
			attempts, err := script(within(t, time.Second), p, outbound.Write, hinted(hint))
			assert.Equal(t, 1, attempts)
			assert.Zero(t, time.Since(start))
			assert.Equal(t, hint, failureOf(t, err).RetryAfter)
			assert.EqualValues(t, 3, p.Stats().Budget)
		}
	})
	bubble(t, "a caller that leaves stops waiting", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		start := time.Now()
		_, err := script(ctx, newPolicy(t, outbound.Config{Internal: true}), outbound.Write, hinted(3*time.Second))
		assert.Equal(t, time.Second, time.Since(start))
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, err, outbound.ErrNotSent)
	})
}

func TestRetryBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPolicy(t, outbound.Config{NoBreaker: true})
		repeat(t.Context(), p, 10, unsent)
		assert.EqualValues(t, 3, p.Stats().Retries, "the starting balance")

		time.Sleep(time.Hour)
		repeat(t.Context(), p, 9, answered)
		start := time.Now()
		attempts, err := script(t.Context(), p, outbound.Read, failed)
		assert.Equal(t, 1, attempts, "time refills nothing, and nine successes too little")
		assert.Zero(t, time.Since(start))
		assert.Equal(t, outbound.ReasonFailed, failureOf(t, err).Reason)
		assert.ErrorIs(t, err, errDown)

		repeat(t.Context(), p, 1, answered)
		attempts, _ = script(t.Context(), p, outbound.Read, failed)
		assert.Equal(t, 2, attempts)

		repeat(t.Context(), p, 500, answered)
		assert.EqualValues(t, 50, p.Stats().Budget)
		repeat(t.Context(), p, 5000, answered)
		assert.EqualValues(t, 100, p.Stats().Budget, "the ceiling")
		_, _ = script(t.Context(), p, outbound.Read, failed, answered)
		repeat(t.Context(), p, 9, answered)
		assert.EqualValues(t, 100, p.Stats().Budget, "refilled")
		time.Sleep(2 * time.Second)
		assert.EqualValues(t, 3, p.Stats().Budget, "savings lapse")
	})
}

func TestCallsForARetriedRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, ctx := newPolicy(t, outbound.Config{NoBreaker: true}), wire.WithAttempt(t.Context(), 3)
		var numbers []int
		for range 20 {
			_ = p.Run(ctx, outbound.Call{Effect: outbound.Read}, func(a outbound.Attempt) outbound.Result {
				numbers = append(numbers, a.Number)
				return failed
			})
		}
		assert.Equal(t, append([]int{3, 4, 5}, slices.Repeat([]int{3}, 19)...), numbers, "each is sent")
		assert.EqualValues(t, -10, p.Stats().Budget, "and paid for, up to a bounded debt")
	})
}

func TestAnEmptyBudgetDoesNotHideTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPolicy(t, outbound.Config{Internal: true})
		repeat(t.Context(), p, 10, refused)
		_, _ = outbound.Do(t.Context(), p, outbound.Read, hang)
		s := p.Stats()
		assert.Equal(t, [outbound.ReasonCount]uint64{outbound.ReasonRefused: 10, outbound.ReasonTimeout: 1}, s.Failures)
		assert.EqualValues(t, 10, s.RetriesDenied)
	})
}

func TestAnErrorIsAsItWouldBeWithoutThePolicy(t *testing.T) {
	cause := &net.OpError{Op: "read", Net: "tcp", Err: os.ErrDeadlineExceeded}
	_, err := script(t.Context(), newPolicy(t, outbound.Config{Name: "tax"}), outbound.Write, outbound.Result{Err: cause})
	assert.EqualError(t, err, "read tcp: i/o timeout")
	assert.True(t, os.IsTimeout(err))
	assert.Implements(t, (*net.Error)(nil), err)
	assert.Equal(t, "tax: failed (outcome unknown): read tcp: i/o timeout", failureOf(t, err).Detail())
}
