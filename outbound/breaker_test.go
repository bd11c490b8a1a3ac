package outbound_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

const longestCooldown = 6 * time.Second

func halfOpen(t *testing.T) *outbound.Policy {
	p := newPolicy(t, outbound.Config{Internal: true, MaxAttempts: 1})
	repeat(t.Context(), p, 20, failed)
	time.Sleep(longestCooldown)
	require.Equal(t, outbound.BreakerHalfOpen, p.Stats().Breaker)
	return p
}

func letsThrough(ctx context.Context, p *outbound.Policy) bool {
	attempts, _ := script(ctx, p, outbound.Write, answered)
	return attempts > 0
}

func TestBreakerOpensAndCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		ctx := t.Context()
		p := newPolicy(t, outbound.Config{Name: "tax", Logger: slog.New(slog.NewTextHandler(&log, nil))})

		repeat(ctx, p, 19, failed)
		time.Sleep(10 * time.Second)
		repeat(ctx, p, 11, answered)
		repeat(ctx, p, 10, failed)
		require.Equal(t, outbound.BreakerClosed, p.Stats().Breaker, "under half, and the first failures have left the window")
		repeat(ctx, p, 1, failed)
		require.Equal(t, outbound.BreakerOpen, p.Stats().Breaker)

		time.Sleep(5 * time.Second)
		_, err := script(ctx, p, outbound.Write, answered)
		assert.EqualError(t, err, "tax: breaker_open (not sent)")
		time.Sleep(failureOf(t, err).RetryAfter)
		repeat(ctx, p, 1, failed)
		assert.Equal(t, outbound.BreakerOpen, p.Stats().Breaker, "the probe failed")

		time.Sleep(longestCooldown)
		assert.True(t, letsThrough(ctx, p))
		assert.Equal(t, outbound.BreakerClosed, p.Stats().Breaker)
		assert.EqualValues(t, 1, p.Stats().BreakerOpenings)
		assert.Regexp(t, `^.*opened" dependency=tax faults=11 attempts=22 .*\n.*closed" dependency=tax\n$`, log.String())
	})
}

func TestSuccessesLeaveTheWindow(t *testing.T) {
	for age, want := range map[time.Duration]outbound.BreakerState{
		9 * time.Second: outbound.BreakerClosed, 10 * time.Second: outbound.BreakerOpen, 20 * time.Second: outbound.BreakerOpen,
	} {
		synctest.Test(t, func(t *testing.T) {
			p := newPolicy(t, outbound.Config{})
			time.Sleep(time.Minute)
			repeat(t.Context(), p, 100, answered)
			time.Sleep(age)
			repeat(t.Context(), p, 10, answered)
			repeat(t.Context(), p, 10, failed)
			assert.Equal(t, want, p.Stats().Breaker, age)
		})
	}
}

func TestBreakerCanBeLeftOut(t *testing.T) {
	p := newPolicy(t, outbound.Config{NoBreaker: true})
	repeat(t.Context(), p, 100, failed)
	assert.True(t, letsThrough(t.Context(), p))
}

func TestWhatCountsAgainstADependency(t *testing.T) {
	do := func(ctx context.Context, p *outbound.Policy, fn func(context.Context) (int, error)) {
		_, _ = outbound.Do(ctx, p, outbound.Write, fn)
	}
	for name, c := range map[string]struct {
		call  func(*testing.T, *outbound.Policy)
		opens bool
	}{
		"canceled": {call: func(t *testing.T, p *outbound.Policy) {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Millisecond, cancel)
			do(ctx, p, hang)
		}},
		"cut short by a tiny deadline": {call: func(t *testing.T, p *outbound.Policy) { do(within(t, 5*time.Millisecond), p, hang) }},
		"given up by the server just before that deadline": {call: func(t *testing.T, p *outbound.Policy) {
			do(within(t, 20*time.Millisecond), p, takes(17500*time.Microsecond, 0, errDown))
		}},
		"hung from the start, under an ordinary deadline": {opens: true, call: func(t *testing.T, p *outbound.Policy) { do(within(t, 100*time.Millisecond), p, hang) }},
		"refused as doomed": {call: func(t *testing.T, p *outbound.Policy) {
			repeat(within(t, time.Second), p, 1, outbound.Result{Outcome: outbound.Refused, OutOfTime: true})
		}},
		"declined": {call: func(t *testing.T, p *outbound.Policy) {
			do(t.Context(), p, func(context.Context) (int, error) { return 0, outbound.Definite(errDeclined) })
		}},
		"shed":         {call: func(t *testing.T, p *outbound.Policy) { repeat(t.Context(), p, 1, refused) }},
		"rate limited": {call: func(t *testing.T, p *outbound.Policy) { repeat(t.Context(), p, 1, limited) }},
		"low and failed": {opens: true, call: func(t *testing.T, p *outbound.Policy) {
			repeat(priority.NewContext(t.Context(), priority.Low), p, 1, failed)
		}},
		"failed early in a short deadline": {opens: true, call: func(t *testing.T, p *outbound.Policy) { repeat(within(t, time.Second), p, 1, failed) }},
		"timed out":                        {opens: true, call: func(t *testing.T, p *outbound.Policy) { do(t.Context(), p, hang) }},
		"timed out after 30 s":             {opens: true, call: func(t *testing.T, p *outbound.Policy) { do(within(t, 31*time.Second), p, hang) }},
	} {
		bubble(t, name, func(t *testing.T) {
			p := newPolicy(t, outbound.Config{Internal: true, MaxAttempts: 1})
			var calls sync.WaitGroup
			for range 1000 {
				calls.Go(func() { c.call(t, p) })
			}
			calls.Wait()
			assert.Equal(t, c.opens, p.Stats().Breaker == outbound.BreakerOpen)
		})
	}
}

func TestProbes(t *testing.T) {
	bubble(t, "one at a time, and a canceled one frees its place", func(t *testing.T) {
		p := halfOpen(t)
		ctx, cancel := context.WithCancel(t.Context())
		for range 100 {
			go func() { _, _ = outbound.Do(ctx, p, outbound.Write, hang) }()
		}
		synctest.Wait()
		assert.Equal(t, 1, p.Stats().InFlight)
		cancel()
		synctest.Wait()
		assert.Equal(t, outbound.BreakerHalfOpen, p.Stats().Breaker)
		assert.True(t, letsThrough(t.Context(), p))
	})
	bubble(t, "so does one that panics", func(t *testing.T) {
		p := halfOpen(t)
		assert.Panics(t, func() {
			_ = p.Run(t.Context(), outbound.Call{}, func(outbound.Attempt) outbound.Result { panic("boom") })
		})
		assert.True(t, letsThrough(t.Context(), p))
	})
	bubble(t, "so does one that hangs and ignores its timeout", func(t *testing.T) {
		p, unstick := halfOpen(t), make(chan struct{})
		go func() {
			_ = p.Run(within(t, time.Hour), outbound.Call{}, func(outbound.Attempt) outbound.Result { <-unstick; return failed })
		}()
		time.Sleep(9 * time.Second)
		assert.False(t, letsThrough(t.Context(), p))
		time.Sleep(2 * time.Second)
		assert.True(t, letsThrough(t.Context(), p))
		close(unstick)
		synctest.Wait()
		assert.Equal(t, outbound.BreakerClosed, p.Stats().Breaker)
	})
	bubble(t, "a call from before the opening is not one", func(t *testing.T) {
		p := newPolicy(t, outbound.Config{})
		_ = p.Run(within(t, time.Hour), outbound.Call{}, func(outbound.Attempt) outbound.Result {
			repeat(t.Context(), p, 20, failed)
			time.Sleep(longestCooldown)
			return answered
		})
		assert.Equal(t, outbound.BreakerHalfOpen, p.Stats().Breaker)
	})
}

func TestWhenATimeoutIsAFault(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		usual, deadline time.Duration
		hangs           bool
		others          bool // a few calls with no deadline go on succeeding
		opens           bool
	}{
		"hung, 100 ms":                       {usual: 5 * ms, deadline: 100 * ms, hangs: true, opens: true},
		"hung, 2 s":                          {usual: 5 * ms, deadline: 2000 * ms, hangs: true, opens: true},
		"hung, with little time to spare":    {usual: 80 * ms, deadline: 100 * ms, hangs: true, opens: true},
		"mostly hung":                        {usual: 5 * ms, deadline: 100 * ms, hangs: true, others: true, opens: true},
		"healthy, 5 ms":                      {usual: 20 * ms, deadline: 5 * ms},
		"healthy, 5 ms, beside other calls":  {usual: 20 * ms, deadline: 5 * ms, others: true},
		"healthy, slower than the deadlines": {usual: 300 * ms, deadline: 200 * ms},
	} {
		bubble(t, name, func(t *testing.T) {
			p, fn := warm(t, outbound.Config{}, c.usual), takes(c.usual, 0, nil)
			if c.hangs {
				fn = hang
			}
			var calls sync.WaitGroup
			for i := range 1000 {
				time.Sleep(10 * ms)
				calls.Go(func() { _, _ = outbound.Do(within(t, c.deadline), p, outbound.Read, fn) })
				if c.others && i%10 == 0 {
					calls.Go(func() { _, _ = outbound.Do(t.Context(), p, outbound.Read, takes(c.usual, 0, nil)) })
				}
			}
			calls.Wait()
			assert.Equal(t, c.opens, p.Stats().BreakerOpenings > 0)
		})
	}
}

// A dependency that answered 50 calls a second stops answering.
func TestTimeoutsInASurgeThrottleCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls sync.WaitGroup
		defer calls.Wait()
		send := func(p *outbound.Policy, rate int, length time.Duration, fn func(context.Context) (int, error)) {
			for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(time.Second / time.Duration(rate)) {
				calls.Go(func() { _, _ = outbound.Do(within(t, 500*time.Millisecond), p, outbound.Write, fn) })
			}
		}
		hungFor3s := func(rate int) *outbound.Policy {
			p := newPolicy(t, outbound.Config{Internal: true})
			send(p, 50, 2*time.Second, takes(time.Millisecond, 0, nil))
			send(p, rate, 3*time.Second, hang)
			return p
		}
		assert.Equal(t, outbound.BreakerOpen, hungFor3s(50).Stats().Breaker, "at the usual rate")

		p := hungFor3s(1000)
		assert.Zero(t, p.Stats().BreakerOpenings)
		assert.Greater(t, p.Stats().Throttled[priority.Normal.Index()], 0.6)
		assert.True(t, letsThrough(priority.NewContext(t.Context(), priority.Critical), p))
		send(p, 1000, 10*time.Second, hang)
		assert.NotZero(t, p.Stats().BreakerOpenings, "fewer calls were no cure")
	})
}

func TestOneFrozenReplicaOfTwoDoesNotOpenTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPolicy(t, outbound.Config{})
		replicas, balancer := []func(context.Context) (int, error){takes(5*time.Millisecond, 0, nil), hang}, rand.New(rand.NewPCG(1, 2))
		var calls sync.WaitGroup
		for range 3000 {
			time.Sleep(20 * time.Millisecond)
			replica := replicas[balancer.IntN(2)]
			calls.Go(func() { _, _ = outbound.Do(within(t, time.Second), p, outbound.Write, replica) })
		}
		calls.Wait()
		assert.Zero(t, p.Stats().BreakerOpenings)
	})
}

func TestARefusedProbeClosesTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := halfOpen(t)
		repeat(t.Context(), p, 1, refused)
		assert.Equal(t, outbound.BreakerClosed, p.Stats().Breaker, "it is alive, and may be serving critical calls")
	})
}

func TestAFleetDoesNotComeBackInStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cooldowns []time.Duration
		for range 1000 {
			p := newPolicy(t, outbound.Config{})
			repeat(t.Context(), p, 20, failed)
			_, err := script(t.Context(), p, outbound.Write, answered)
			cooldowns = append(cooldowns, failureOf(t, err).RetryAfter)
		}
		slices.Sort(cooldowns)
		assertEven(t, cooldowns, 5*time.Second, longestCooldown)
	})
}

func TestRetriesIntoOnePauseDoNotOpenAQuietCallersBreaker(t *testing.T) {
	for hung, want := range map[int]outbound.BreakerState{9: outbound.BreakerClosed, 10: outbound.BreakerOpen} {
		synctest.Test(t, func(t *testing.T) {
			p := newPolicy(t, outbound.Config{AttemptTimeout: 100 * time.Millisecond})
			for range 10 {
				_, _ = outbound.Do(t.Context(), p, outbound.Read, takes(time.Millisecond, 0, nil))
			}
			var calls sync.WaitGroup
			for range hung {
				calls.Go(func() { _, _ = outbound.Do(t.Context(), p, outbound.Read, hang) })
			}
			calls.Wait()
			assert.Equal(t, want, p.Stats().Breaker, "after %d calls hung", hung)
			if want == outbound.BreakerClosed {
				assert.Greater(t, p.Stats().Attempts, uint64(20), "with the retries")
			}
		})
	}
}
