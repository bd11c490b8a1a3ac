package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

// model is a server in virtual time. It is given the time since the start.
type model func(ctx context.Context, now time.Duration, c *call) verdict

type modelClient struct {
	serve model
	start time.Time
}

func (modelClient) connect(context.Context) error { return nil }
func (modelClient) close()                        {}
func (m modelClient) send(ctx context.Context, c *call, _ time.Duration) verdict {
	return m.serve(ctx, time.Since(m.start), c)
}

// simulate must be called inside a synctest bubble.
func simulate(ctx context.Context, t *testing.T, plan Plan, serve model) *Result {
	plan.Target, plan.Pods = "model", 1
	if plan.Requests == nil {
		plan.Requests = []Request{{Path: "/", Keyed: true}}
	}
	plan, _, err := plan.resolve()
	require.NoError(t, err)
	p := &pods{plan: &plan, dialer: new(dialer), clients: []client{modelClient{serve, time.Now()}}}
	p.policies, err = newPolicies(&plan)
	require.NoError(t, err)
	return record(ctx, p)
}

func steady(rate float64, d time.Duration) []Stage { return []Stage{{Duration: d, Rate: rate}} }

func freezing(_ context.Context, now time.Duration, _ *call) verdict {
	if now >= 4*time.Second {
		time.Sleep(6*time.Second - now)
	}
	time.Sleep(time.Millisecond)
	return succeeded
}

func TestFreezeShowsInThePercentiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plan := Plan{Stages: steady(100, 10*time.Second), Even: true}
		result := simulate(t.Context(), t, plan, freezing)
		total := result.Total()
		assert.Equal(t, Tally{"ok": 1000}, total.Requests.Sum())
		assert.InDelta(t, 1.9, total.SuccessLatency.Percentile(99).Seconds(), 0.03)
		assert.InDelta(t, 0.2, total.SuccessLatency.Mean().Seconds(), 0.01)
		assert.Empty(t, result.Invalid)
		assert.Len(t, result.Timeline, 100)
		frozen := result.Window(4*time.Second, 6*time.Second)
		assert.InDelta(t, 100, frozen.Goodput(), 0.01)
		assert.Zero(t, frozen.Throughput())

		// The control: a closed loop stops sending, and hides the freeze.
		plan.Workers = 1
		closed := simulate(t.Context(), t, plan, freezing).Total()
		assert.Less(t, closed.SuccessLatency.Percentile(99), 2*time.Millisecond)
	})
}

func TestFallingBehindIsInvalid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plan := Plan{Stages: steady(100, 5*time.Second), Even: true, OnStart: func(time.Time) { time.Sleep(1495 * time.Millisecond) }}
		result := simulate(t.Context(), t, plan, func(context.Context, time.Duration, *call) verdict { return succeeded })
		require.Len(t, result.Invalid, 1)
		assert.Contains(t, result.Invalid[0].Cause, "fell behind")
		assert.Contains(t, result.Invalid[0].Remedy, "lower the rate")
		assert.Equal(t, Tally{"ok": 450, unsentLate: 50}, result.Total().Requests.Sum())
	})
}

func TestRunningOutOfWorkersIsInvalid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plan := Plan{Stages: steady(100, time.Second), Even: true, MaxWorkers: 10}
		result := simulate(t.Context(), t, plan, func(context.Context, time.Duration, *call) verdict {
			time.Sleep(time.Minute)
			return succeeded
		})
		require.Len(t, result.Invalid, 1)
		assert.Contains(t, result.Invalid[0].Remedy, "workers")
		assert.Equal(t, Tally{"ok": 10, unsentWorkers: 90}, result.Total().Requests.Sum())
		assert.Len(t, result.Timeline, 10)
	})
}

func TestCancelKeepsWhatWasMeasured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 1995*time.Millisecond)
		defer cancel()
		plan := Plan{Stages: steady(100, time.Hour), Even: true, Callers: Immediate}
		result := simulate(ctx, t, plan, func(ctx context.Context, now time.Duration, _ *call) verdict {
			if now < time.Second {
				return succeeded
			}
			<-ctx.Done()
			return timedOut
		})
		assert.True(t, result.Interrupted)
		assert.Equal(t, 1995*time.Millisecond, result.Duration)
		total := result.Total()
		assert.Equal(t, Tally{"ok": 100, "interrupted": 100}, total.Requests.Sum())
		assert.Equal(t, total.Requests, total.Attempts)
		assert.InDelta(t, 1, total.Requests.Sum().SuccessRatio(), 0)
	})
}

func TestStopLetsRequestsFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stop := make(chan struct{})
		time.AfterFunc(4995*time.Millisecond, func() { close(stop) })
		result := simulate(t.Context(), t, Plan{Stages: steady(100, time.Hour), Even: true, Stop: stop}, freezing)
		assert.False(t, result.Interrupted)
		assert.Len(t, result.Timeline, 50)
		assert.Equal(t, Tally{"ok": 500}, result.Total().Requests.Sum())
	})
}

func TestOutboundCallersDoNotAmplify(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		down := func(context.Context, time.Duration, *call) verdict { return judgeHTTPStatus(http.StatusBadGateway) }
		plan := Plan{Stages: steady(100, 3*time.Second), Even: true, Callers: Immediate}
		assert.InDelta(t, 4, simulate(t.Context(), t, plan, down).Total().AttemptsPerRequest(), 0)

		plan.Callers = Outbound
		total := simulate(t.Context(), t, plan, down).Total()
		assert.EqualValues(t, 300, total.Requests.Sum().Total())
		assert.LessOrEqual(t, total.Retries, int64(3))
		assert.Greater(t, total.Requests.Sum().Count(Withheld), int64(250), "the breaker is open")
	})
}

func TestOutboundCallersHonourTheHint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plan := Plan{Stages: steady(1, time.Second), Even: true, Callers: Outbound, Requests: []Request{{Method: "POST"}}}
		total := simulate(t.Context(), t, plan, func(_ context.Context, _ time.Duration, c *call) verdict {
			if len(c.attempts) > 0 {
				return judgeResponse(&http.Response{StatusCode: http.StatusOK, Header: http.Header{wire.Degraded: {"stale"}}})
			}
			return judgeResponse(&http.Response{StatusCode: http.StatusServiceUnavailable, Header: http.Header{wire.Refused: {"cpu"}, wire.RetryAfterMs: {"700"}}})
		}).Total()
		assert.Equal(t, Tally{"refused:cpu": 1, "ok:degraded": 1}, total.Attempts.Sum())
		assert.Greater(t, total.SuccessLatency.Percentile(0), 690*time.Millisecond)
	})
}

func TestOnlyARequestToSlowDownIsOverload(t *testing.T) {
	for status, want := range map[int]bool{http.StatusTooManyRequests: true, http.StatusServiceUnavailable: false, http.StatusBadGateway: false} {
		assert.Equal(t, want, judgeHTTPStatus(status).forPolicy().Overloaded, status)
	}
}

func TestRetriesAndFates(t *testing.T) {
	full, declined := provenRefusal("queue_full"), judgeResponse(&http.Response{StatusCode: http.StatusNotFound})
	for _, tc := range []struct {
		attempts []verdict
		fate     Fate
	}{
		{[]verdict{succeeded}, Approved},
		{[]verdict{timedOut, full, succeeded}, Approved},
		{[]verdict{full, full, full, full}, NotApplied},
		{[]verdict{timedOut, full, full, full}, Unknown},
		{[]verdict{declined}, NotApplied},
		{[]verdict{judgeResponse(&http.Response{StatusCode: http.StatusServiceUnavailable}), declined}, Unknown},
	} {
		synctest.Test(t, func(t *testing.T) {
			var fates []Fate
			plan := Plan{Stages: steady(1, time.Second), Even: true, Callers: Immediate,
				OnKey: func(_ int, _ string, fate Fate) { fates = append(fates, fate) }}
			total := simulate(t.Context(), t, plan, func(_ context.Context, _ time.Duration, c *call) verdict {
				return tc.attempts[len(c.attempts)]
			}).Total()
			n := len(tc.attempts)
			assert.Equal(t, []Fate{tc.fate}, fates)
			assert.Equal(t, Tally{tc.attempts[n-1].outcome: 1}, total.Requests.Sum())
			assert.InDelta(t, n, total.AttemptsPerRequest(), 0)
			assert.InDelta(t, float64(n-1)/float64(n), total.RetryShare(), 1e-9)
		})
	}
}

func TestRecoveryNeedsTwoHealthySeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plan := Plan{Stages: steady(1000, 6*time.Second), Even: true, Callers: Immediate}
		result := simulate(t.Context(), t, plan, func(_ context.Context, now time.Duration, c *call) verdict {
			// A relapse at 3 s, which the retries hide from the callers.
			if len(c.attempts) == 0 && (now < 1500*time.Millisecond || now/BucketWidth == 30 && c.sequence%50 == 0) {
				return timedOut
			}
			return succeeded
		})
		took, recovered := result.Recovery(time.Second)
		assert.True(t, recovered)
		assert.Equal(t, 2100*time.Millisecond, took)
		_, recovered = result.Recovery(4100 * time.Millisecond)
		assert.False(t, recovered, "the run ends too soon to tell")
	})
}

func TestEveryRequestIsAccountedForAndSurvivesJSON(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var live []Bucket
		var keys sync.Map
		plan := Plan{
			Stages: []Stage{{Duration: 1050 * time.Millisecond, Rate: 2000}, {Duration: time.Second}, {Duration: time.Second, Rate: 2000, Ramp: true}},
			Seed:   7,
			Requests: []Request{
				{Name: "pay", Priority: priority.Critical, Keyed: true},
				{Name: "read", Weight: 6}, {Name: "report", Weight: 3, Priority: priority.Low},
			},
			OnBucket: func(i int, b Bucket) { assert.Len(t, live, i); live = append(live, b) },
			OnKey:    func(_ int, key string, _ Fate) { _, seen := keys.LoadOrStore(key, true); assert.False(t, seen) },
		}
		result := simulate(t.Context(), t, plan, func(_ context.Context, _ time.Duration, c *call) verdict {
			switch c.request {
			case 1:
				return judgeError(fmt.Errorf("bad request %d", c.sequence))
			case 2:
				return provenRefusal("cpu")
			}
			time.Sleep(300 * time.Millisecond)
			return succeeded
		})
		total := result.Total()
		all := total.Requests.Sum()
		assert.InEpsilon(t, 3100, all.Total(), 0.06)
		assert.InEpsilon(t, 0.1, all.SuccessRatio(), 0.15)
		assert.Equal(t, all.Total(), result.Lag.Count())
		assert.Equal(t, all.Total(), total.SuccessLatency.Count()+total.RefusalLatency.Count()+total.FailureLatency.Count())
		assert.Equal(t, result.ByName["pay"], total.Requests[priority.Critical])
		assert.Equal(t, result.ByName["report"].Total(), all["refused:cpu"])
		assert.Equal(t, all["refused:cpu"], all.Count(Refused))
		assert.InEpsilon(t, 0.3, total.SuccessLatency.Percentile(0).Seconds(), 0.01, "quick refusals must not flatter successes")
		assert.Len(t, result.Errors, maxErrors+1)
		assert.Equal(t, result.Timeline, live)

		text, err := json.Marshal(result)
		require.NoError(t, err)
		var read Result
		require.NoError(t, json.Unmarshal(text, &read))
		assert.Equal(t, total, read.Total())
	})
}

func TestResultDoesNotGrowWithTheNumberOfRequests(t *testing.T) {
	size := func(rate float64) (n int) {
		synctest.Test(t, func(t *testing.T) {
			result := simulate(t.Context(), t, Plan{Stages: steady(rate, BucketWidth)}, func(_ context.Context, _ time.Duration, c *call) verdict {
				time.Sleep(time.Millisecond + time.Duration(c.sequence%200)*time.Microsecond)
				return succeeded
			})
			text, err := json.Marshal(result)
			require.NoError(t, err)
			n = len(text)
		})
		return n
	}
	assert.InEpsilon(t, size(5000), size(100_000), 0.2)
}

func TestArrivalsFollowARamp(t *testing.T) {
	stages := []Stage{{Duration: 2 * time.Second, Rate: 100, Ramp: true}, {Duration: 2 * time.Second, Ramp: true}}
	times := slices.Collect(arrivals(stages, true, nil))
	require.Len(t, times, 200)
	assert.True(t, slices.IsSorted(times))
	assert.InDelta(t, 1, times[25].Seconds(), 1e-6)
	assert.InDelta(t, 3, times[175].Seconds(), 1e-6)
}

func TestArrivalsArePoisson(t *testing.T) {
	counts := make([]float64, 1000)
	for due := range arrivals(steady(200, 100*time.Second), false, rand.New(rand.NewPCG(1, 2))) {
		counts[due/BucketWidth]++
	}
	var variance float64
	for _, n := range counts {
		variance += (n - 20) * (n - 20) / 1000
	}
	assert.InEpsilon(t, 20, variance, 0.15, "the variance of a Poisson count is its mean")
}

func TestARunThatWouldSendNothingIsAnError(t *testing.T) {
	for _, even := range []bool{true, false} {
		_, err := Run(t.Context(), Plan{Target: "127.0.0.1:0", Requests: []Request{{}}, Stages: steady(1e-9, 10*time.Second), Even: even})
		assert.ErrorIs(t, err, ErrNoArrival)
	}
}

// The model has one CPU, takes 0.2 ms for a cheap request and 30 ms for an
// expensive one, and refuses an expensive one that would have to wait.
func TestCapacityIsThatOfTheWholeMix(t *testing.T) {
	const capacity = 1000 / (0.9*0.2 + 0.1*30)
	measure := func(callers Callers) (rate float64) {
		synctest.Test(t, func(t *testing.T) {
			cpu := make(chan struct{}, 1)
			var expensive atomic.Bool
			plan := Plan{Stages: steady(0, 4*time.Second), Workers: 64, Callers: callers, Requests: []Request{{Name: "cheap", Weight: 9}, {Name: "expensive"}}}
			rate = simulate(t.Context(), t, plan, func(_ context.Context, _ time.Duration, c *call) verdict {
				work := 200 * time.Microsecond
				if c.request == 1 {
					if !expensive.CompareAndSwap(false, true) {
						return provenRefusal("cpu")
					}
					defer expensive.Store(false)
					work = 30 * time.Millisecond
				}
				cpu <- struct{}{}
				time.Sleep(work)
				<-cpu
				return succeeded
			}).Window(time.Second, 4*time.Second).Throughput()
		})
		return rate
	}
	assert.InEpsilon(t, capacity, measure(untilServed), 0.1)
	assert.Greater(t, measure(NoRetry), 3*capacity, "the control: refusals leave only the cheap requests")
}

func TestEachNameHasItsOwnLatencyAfterTheWarmup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plan := Plan{Stages: steady(100, 2*time.Second), Even: true, Warmup: time.Second, Requests: []Request{{Name: "quick"}, {Name: "slow"}}}
		result := simulate(t.Context(), t, plan, func(_ context.Context, now time.Duration, c *call) verdict {
			if now < time.Second {
				return timedOut
			}
			time.Sleep(time.Duration(1+99*c.request) * time.Millisecond)
			return succeeded
		})
		assert.EqualValues(t, 100, result.ByName["quick"]["ok"]+result.ByName["slow"].Total())
		assert.InEpsilon(t, 0.001, result.LatencyByName["quick"].Percentile(100).Seconds(), 0.01)
		assert.InEpsilon(t, 0.1, result.LatencyByName["slow"].Percentile(0).Seconds(), 0.01)
	})
}
