package outbound_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/outbound"
)

func change(t *testing.T, p *outbound.Policy, edit func(*outbound.Config)) {
	cfg := p.Config()
	edit(&cfg)
	assert.NoError(t, p.Update(cfg))
}

func TestUpdate(t *testing.T) {
	bubble(t, "applies to new calls", func(t *testing.T) {
		p, start := newPolicy(t, outbound.Config{Name: "tax"}), time.Now()
		var calls sync.WaitGroup
		calls.Go(func() { _, _ = outbound.Do(t.Context(), p, outbound.Write, hang) })
		synctest.Wait()
		change(t, p, func(c *outbound.Config) { c.AttemptTimeout, c.MaxConcurrency = time.Second, 1 })
		assert.False(t, letsThrough(t.Context(), p))
		calls.Wait()
		assert.Equal(t, 2*time.Second, time.Since(start))
		_, _ = outbound.Do(t.Context(), p, outbound.Write, hang)
		assert.Equal(t, 3*time.Second, time.Since(start))
	})
	bubble(t, "keeps the breaker open, unless it is left out", func(t *testing.T) {
		p := newPolicy(t, outbound.Config{})
		repeat(t.Context(), p, 20, failed)
		change(t, p, func(c *outbound.Config) { c.MaxAttempts = 2 })
		assert.False(t, letsThrough(t.Context(), p))
		change(t, p, func(c *outbound.Config) { c.NoBreaker = true })
		assert.True(t, letsThrough(t.Context(), p))
		assert.Equal(t, outbound.BreakerClosed, p.Stats().Breaker)
	})
	t.Run("changes nothing if it is invalid", func(t *testing.T) {
		p := newPolicy(t, outbound.Config{Name: "tax"})
		before := p.Config()
		assert.ErrorContains(t, p.Update(outbound.Config{MaxAttempts: -1}), "Config.MaxAttempts is -1")
		assert.ErrorContains(t, p.Update(outbound.Config{Name: "vat"}), `Config.Name is "vat": want "tax"`)
		assert.Equal(t, before.Logger, p.Config().Logger)
		require.NoError(t, p.Update(outbound.Config{Logger: before.Logger}))
		assert.Equal(t, "tax", p.Config().Name)
	})
	t.Run("races with calls", func(t *testing.T) {
		p := newPolicy(t, outbound.Config{})
		var calls sync.WaitGroup
		for range 4 {
			calls.Go(func() {
				for i := range 200 {
					change(t, p, func(c *outbound.Config) { c.Observe, c.Hedge, c.NoBreaker = i%2 == 0, i%3 == 0, i%5 == 0 })
					_, err := outbound.Do(t.Context(), p, outbound.Read, takes(0, 0, nil))
					assert.NoError(t, err)
				}
			})
		}
		calls.Wait()
		assert.Zero(t, p.Stats().InFlight)
	})
}

func TestObserve(t *testing.T) {
	bubble(t, "refuses and retries nothing", func(t *testing.T) {
		p := newPolicy(t, outbound.Config{Observe: true})
		for range 30 {
			attempts, err := script(t.Context(), p, outbound.Read, failed)
			assert.Equal(t, 1, attempts)
			assert.ErrorIs(t, err, outbound.ErrOutcomeUnknown)
		}
		s := p.Stats()
		assert.True(t, s.Observe)
		assert.Equal(t, outbound.BreakerOpen, s.Breaker)
		assert.EqualValues(t, 10, s.WouldFail[outbound.ReasonBreakerOpen])
		assert.EqualValues(t, 30, s.Failures[outbound.ReasonFailed])

		change(t, p, func(c *outbound.Config) { c.Observe = false })
		assert.False(t, letsThrough(t.Context(), p), "as if it had enforced all along")
	})
	bubble(t, "throttles nothing", func(t *testing.T) {
		p := newPolicy(t, outbound.Config{Observe: true})
		repeat(t.Context(), p, 200, limited)
		assert.EqualValues(t, 200, p.Stats().Attempts)
		assert.Greater(t, p.Stats().WouldFail[outbound.ReasonThrottled], uint64(100))
	})
	bubble(t, "has no timeout or bulkhead", func(t *testing.T) {
		p := newPolicy(t, outbound.Config{Observe: true, MaxConcurrency: 2})
		var calls sync.WaitGroup
		for range 5 {
			calls.Go(func() {
				_, err := outbound.Do(t.Context(), p, outbound.Read, func(ctx context.Context) (int, error) {
					_, timed := ctx.Deadline()
					assert.False(t, timed)
					return takes(time.Minute, 0, nil)(ctx)
				})
				assert.NoError(t, err)
			})
		}
		calls.Wait()
		s := p.Stats()
		assert.EqualValues(t, 2, s.WouldFail[outbound.ReasonTimeout])
		assert.EqualValues(t, 3, s.WouldFail[outbound.ReasonBulkheadFull])
		assert.Zero(t, s.InFlight)
	})
}
