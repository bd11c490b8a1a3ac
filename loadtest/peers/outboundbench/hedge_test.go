package outboundbench

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/outbound"
)

var errShed = errors.New("shed")

// A hedger returns a function that makes one call.
type hedger func(t *testing.T, fn work) work

func unhedged(_ *testing.T, fn work) work { return fn }

// headgateHedger is an adapter, because only an adapter can report a refusal.
func headgateHedger(t *testing.T, fn work) work {
	policy, err := outbound.New(outbound.Config{Internal: true, Hedge: true, MaxAttempts: 2})
	require.NoError(t, err)
	return func(ctx context.Context) (int, error) {
		try := func(a outbound.Attempt) outbound.Result {
			ctx, cancel := context.WithDeadline(ctx, a.Due)
			defer cancel()
			a.OnLoss(cancel)
			switch _, err := fn(ctx); {
			case err == nil:
				return outbound.Result{Outcome: outbound.Answered}
			case errors.Is(err, errShed):
				return outbound.Result{Outcome: outbound.Refused, Err: err, Final: true} // so that only hedges add load
			default:
				return outbound.Result{Err: err}
			}
		}
		hedge := func(a outbound.Attempt) (outbound.Result, func()) { return try(a), func() {} }
		return 1, policy.Run(ctx, outbound.Call{Effect: outbound.Read, Hedge: hedge}, try)
	}
}

// failsafeHedger hedges at a quantile of the latency.
func failsafeHedger(quantile float64, budgeted bool) hedger {
	return func(_ *testing.T, fn work) work {
		builder := hedgepolicy.NewBuilderWithDelayQuantile[int](quantile, 1000, 20)
		if budgeted {
			builder = builder.WithBudget(budget.New())
		}
		executor := failsafe.With[int](builder.Build())
		return func(ctx context.Context) (int, error) {
			return executor.WithContext(ctx).GetWithExecution(func(e failsafe.Execution[int]) (int, error) { return fn(e.Context()) })
		}
	}
}

// play makes 500 calls a second in virtual time. The latency is log-normal with a
// mean of 5 ms and a deviation of 2 ms, and one attempt in twenty is ten times
// slower. The given share is refused at once. It returns the p99 of the calls that
// succeeded, and the attempts beyond one for each call, in percent.
func play(t *testing.T, h hedger, shed float64) (p99 time.Duration, extra float64) {
	const calls = 20000
	synctest.Test(t, func(t *testing.T) {
		var attempts atomic.Int64
		call := h(t, func(ctx context.Context) (int, error) {
			attempts.Add(1)
			if rand.Float64() < shed {
				return 0, errShed
			}
			ms := 4.642 * math.Exp(0.385*rand.NormFloat64())
			if rand.IntN(20) == 0 {
				ms *= 10
			}
			select {
			case <-time.After(time.Duration(ms * float64(time.Millisecond))):
				return 1, nil
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		})
		var mu sync.Mutex
		var latencies []time.Duration
		var running sync.WaitGroup
		for range calls {
			time.Sleep(2 * time.Millisecond)
			running.Go(func() {
				start := time.Now()
				if _, err := call(t.Context()); err == nil {
					mu.Lock()
					defer mu.Unlock()
					latencies = append(latencies, time.Since(start))
				}
			})
		}
		running.Wait()
		slices.Sort(latencies)
		p99, extra = latencies[len(latencies)*99/100], 100*(float64(attempts.Load())/calls-1)
	})
	return p99, extra
}

func TestHedges(t *testing.T) {
	var bare time.Duration
	for _, g := range []struct {
		name   string
		hedger hedger
	}{
		{"none", unhedged}, {"headgate", headgateHedger},
		{"failsafe-go p95", failsafeHedger(0.95, false)}, {"failsafe-go p90", failsafeHedger(0.9, false)},
		{"failsafe-go p90, budget", failsafeHedger(0.9, true)},
	} {
		p99, extra := play(t, g.hedger, 0)
		_, extraWhileShedding := play(t, g.hedger, 0.3)
		t.Logf("%-24s p99 %v for %.1f%% more attempts; %.1f%% more while 30%% are shed", g.name, p99.Round(100*time.Microsecond), extra, extraWhileShedding)
		switch g.name {
		case "none":
			bare = p99
		case "headgate":
			assert.LessOrEqual(t, p99, bare/3)
			assert.LessOrEqual(t, extra, 10.0)
			assert.LessOrEqual(t, extraWhileShedding, 0.0)
		}
	}
}
