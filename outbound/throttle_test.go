package outbound_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

var limited = outbound.Result{Overloaded: true, Err: errDown}

// quota accepts a number of calls in each second, as a rate limiter does.
func quota(perSecond int, refusal outbound.Result) func(priority.Level) outbound.Result {
	var second int64
	used := 0
	return func(priority.Level) outbound.Result {
		if now := time.Now().Unix(); now != second {
			second, used = now, 0
		}
		if used++; used > perSecond {
			return refusal
		}
		return answered
	}
}

// second is what became of one second's calls, by priority.
type second struct{ sent, accepted [priority.Count]int }

// drive makes writes at an even rate, with the priorities in turn.
func drive(t *testing.T, p *outbound.Policy, seconds, rate int, dependency func(priority.Level) outbound.Result, levels ...priority.Level) []second {
	tally := make([]second, seconds)
	for i := range seconds * rate {
		s, level := &tally[i/rate], levels[i%len(levels)]
		_ = p.Run(priority.NewContext(t.Context(), level), outbound.Call{Once: true}, func(outbound.Attempt) outbound.Result {
			result := dependency(level)
			s.sent[level.Index()]++
			if result == answered {
				s.accepted[level.Index()]++
			}
			return result
		})
		time.Sleep(time.Second / time.Duration(rate))
	}
	require.Zero(t, p.Stats().BreakerOpenings, "refusals opened the breaker")
	return tally
}

var normal, critical = priority.Normal.Index(), priority.Critical.Index()

func TestThrottleFollowsAQuotaSteadily(t *testing.T) {
	const perSecond = 100
	for _, c := range []struct {
		cfg      outbound.Config
		load     int
		min, max float64 // what is sent in any second, over the quota
	}{
		{outbound.Config{}, 2, 1.6, 2},
		{outbound.Config{}, 10, 2.2, 4.6},
		{outbound.Config{}, 25, 3.2, 6},
		{outbound.Config{Internal: true}, 10, 4, 7},
		{outbound.Config{NoBreaker: true}, 10, 10, 10}, // the control
	} {
		bubble(t, fmt.Sprintf("%dx", c.load), func(t *testing.T) {
			refusal := map[bool]outbound.Result{true: refused, false: limited}[c.cfg.Internal]
			var sent []float64
			for _, s := range drive(t, newPolicy(t, c.cfg), 30, c.load*perSecond, quota(perSecond, refusal), priority.Normal)[10:] {
				assert.Equal(t, perSecond, s.accepted[normal], "the throttle cost successes")
				sent = append(sent, float64(s.sent[normal])/perSecond)
			}
			t.Logf("internal %t, demand %dx: sent %.1fx to %.1fx", c.cfg.Internal, c.load, slices.Min(sent), slices.Max(sent))
			assert.GreaterOrEqual(t, slices.Min(sent), c.min)
			assert.LessOrEqual(t, slices.Max(sent), c.max)
		})
	}
}

// Sending less does not help when another caller is the cause of the refusals.
func TestThrottleDoesNotSpiralDown(t *testing.T) {
	for _, c := range []struct {
		internal       bool
		accepts, sends float64
	}{{true, 0.43, 0.98}, {true, 0.2, 0.5}, {false, 0.4, 0.5}} {
		bubble(t, "", func(t *testing.T) {
			sent := 0
			for _, s := range drive(t, newPolicy(t, outbound.Config{Internal: c.internal}), 60, 200, func(priority.Level) outbound.Result {
				if rand.Float64() < c.accepts {
					return answered
				}
				return limited
			}, priority.Normal)[20:] {
				sent += s.sent[normal]
			}
			assert.GreaterOrEqual(t, float64(sent)/40/200, c.sends)
		})
	}
}

func TestThrottleSparesCriticalCalls(t *testing.T) {
	oneInTwenty := append(slices.Repeat([]priority.Level{priority.Normal}, 19), priority.Critical)
	bubble(t, "while normal ones are shed", func(t *testing.T) {
		p := newPolicy(t, outbound.Config{Internal: true})
		tally := drive(t, p, 20, 1000, func(level priority.Level) outbound.Result {
			return map[bool]outbound.Result{true: answered, false: refused}[level == priority.Critical]
		}, oneInTwenty...)
		for _, s := range tally {
			assert.Equal(t, 50, s.accepted[critical])
		}
		assert.Less(t, tally[19].sent[normal], 200)
		assert.Greater(t, p.Stats().Throttled[normal], 0.8)
		assert.Zero(t, p.Stats().Throttled[critical])
	})
	bubble(t, "while a third party refuses all alike", func(t *testing.T) {
		for _, s := range drive(t, newPolicy(t, outbound.Config{}), 20, 1000, quota(100, limited), oneInTwenty...)[2:] {
			assert.Equal(t, 50, s.sent[critical])
			assert.Less(t, s.sent[normal], 600)
		}
	})
}

func TestThrottleStarvesNobodyAndLetsGo(t *testing.T) {
	refuseAll := func(priority.Level) outbound.Result { return limited }
	bubble(t, "a quiet caller", func(t *testing.T) {
		for _, s := range drive(t, newPolicy(t, outbound.Config{}), 60, 5, refuseAll, priority.Normal) {
			assert.Equal(t, 5, s.sent[normal])
		}
	})
	bubble(t, "a busy one", func(t *testing.T) {
		p := newPolicy(t, outbound.Config{})
		sent := 0
		for _, s := range drive(t, p, 30, 500, refuseAll, priority.Normal)[10:] {
			sent += s.sent[normal]
		}
		assert.InDelta(t, 12, sent/20, 8, "a trickle, each second")
		after := drive(t, p, 8, 500, func(priority.Level) outbound.Result { return answered }, priority.Normal)
		t.Log("accepted after the recovery:", after[0].accepted[normal], after[1].accepted[normal], after[2].accepted[normal])
		assert.Equal(t, 500, after[7].accepted[normal])
	})
}

func TestAThrottledCallIsNotSent(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		p := newPolicy(t, outbound.Config{Name: "tax"})
		var err error
		for attempts := 1; attempts > 0; {
			attempts, err = script(context.Background(), p, outbound.Write, outbound.Result{Overloaded: true, RetryAfter: time.Second})
			require.Less(t, p.Stats().Calls, uint64(1000))
		}
		assert.EqualError(t, err, "tax: throttled (not sent)")
		assert.Equal(t, time.Second, failureOf(t, err).RetryAfter)
	})
}
