package admission

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/priority"
)

func TestNonsenseNamesTheFieldAndChangesNothing(t *testing.T) {
	c := newController(t, Config{MaxQueue: 7})
	before := c.Config()
	for want, config := range map[string]Config{
		"Mode is Mode(9)":      {Mode: 9},
		"MaxConcurrency is -1": {MaxConcurrency: -1},
		"MaxQueue is -2":       {MaxQueue: -2, MaxConcurrency: 1},
		"MaxWait is -1s":       {MaxWait: -time.Second},
		"CPUThreshold is 80":   {CPUThreshold: 80},
		"CPUThreshold is NaN":  {CPUThreshold: math.NaN()},
		"CPUAllowance is +Inf": {CPUAllowance: math.Inf(1)},
		"CPUAllowance is -1":   {CPUAllowance: -1},
	} {
		_, err := New(config)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, c.Update(config), want)
		require.Equal(t, before, c.Config())
	}
}

func TestModeReadsAsTyped(t *testing.T) {
	var m Mode
	require.NoError(t, m.UnmarshalText([]byte(" Observe\r\n")))
	assert.Equal(t, Observe, m)
	assert.ErrorContains(t, m.UnmarshalText([]byte("on")), "enforce, observe, off")
}

func TestChangesUnderLoadGiveEachRequestOneAnswer(t *testing.T) {
	inBubble(t, Config{MaxConcurrency: 100}, func(t *testing.T, c *Controller) {
		s := newService(c, 1000, 50*ms)
		s.offer("all", 3000, 2*time.Second, func(i int) Request { return Request{Priority: priority.Levels()[i%4]} })
		step := func(config Config) Stats {
			config.Logger = c.Config().Logger
			require.NoError(t, c.Update(config))
			time.Sleep(200 * ms)
			return c.Stats()
		}
		assert.Equal(t, 100, step(Config{MaxConcurrency: 100}).InFlight)
		assert.Equal(t, 1, step(Config{MaxConcurrency: 1}).InFlight)
		require.NoError(t, c.Update(Config{MaxConcurrency: 1, MaxQueue: 3, Logger: c.Config().Logger}))
		assert.LessOrEqual(t, c.Stats().Queued, 3)
		assert.Equal(t, 100, step(Config{MaxConcurrency: 100}).InFlight)
		require.Error(t, c.Update(Config{MaxConcurrency: 1, MaxWait: -1}))
		assert.Zero(t, step(Config{MaxConcurrency: 1, Mode: Observe}).Queued)
		assert.Greater(t, step(Config{MaxConcurrency: 1, Mode: Off}).InFlight, 100)
		most := step(Config{MaxConcurrency: 10}).InFlight
		for range 20 { // a slot may be free until the next arrival
			time.Sleep(ms)
			most = max(most, c.Stats().InFlight)
		}
		assert.Equal(t, 10, most)
		assert.NotZero(t, c.Stats().Queued)
		require.NoError(t, c.Close())
		s.calls.Wait()
		requireSettled(t, c, 6000)
	})
}

func TestTurningOffAdmitsTheWaiters(t *testing.T) {
	inBubble(t, Config{MaxConcurrency: 1}, func(t *testing.T, c *Controller) {
		defer mustAcquire(t, c, Request{}).Release(Succeeded)
		waiter := enqueue(t.Context(), c.Acquire, Request{})
		require.NoError(t, c.Update(Config{Mode: Off, MaxConcurrency: 1, Logger: c.Config().Logger}))
		require.NoError(t, (<-waiter).err)
		mustAcquire(t, c, Request{Deadline: time.Now().Add(-time.Second)})

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := c.Wait(ctx, Request{})
		require.ErrorIs(t, err, context.Canceled, "a consumer's loop must be able to end")
	})
}

func TestIdleControllerStopsItsGoroutine(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Controller) {
		for range 2 {
			warmUp(t, c)
			mustAcquire(t, c, Request{}).Release(Succeeded)
			c.stopped.Wait()
			require.Zero(t, c.root.fastBits.Load(), "the next request must start it again")
		}
	})
}

func TestShutdownGoesInOrder(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Controller) {
		stream := mustAcquire(t, c, Request{Stream: true})
		stream.Detach()
		stopping := Stopping(NewContext(t.Context(), stream))
		assert.Nil(t, Stopping(t.Context()))

		failure := errors.New("a connection would not close")
		done := make(chan error)
		go func() {
			done <- c.Shutdown(t.Context(), time.Second, func(context.Context) error {
				<-stopping
				p, err := c.Acquire(t.Context(), Request{})
				assert.NoError(t, err, "requests are admitted until the server has stopped")
				p.Release(Succeeded)
				return failure
			})
		}()
		time.Sleep(time.Second - ms)
		assert.False(t, c.Ready())
		mustAcquire(t, c, Request{}).Release(Succeeded)
		select {
		case <-stopping:
			t.Error("streams were told within the grace period")
		default:
		}

		require.ErrorIs(t, <-done, failure)
		_, err := c.Acquire(t.Context(), Request{})
		requireRefused(t, Closed, err)
		stream.Release(Succeeded)
		requireSettled(t, c, 4)
	})
}

func TestCloseAnswersEveryWaiter(t *testing.T) {
	inBubble(t, Config{MaxConcurrency: 1}, func(t *testing.T, c *Controller) {
		held := mustAcquire(t, c, Request{})
		caller, consumer := enqueue(t.Context(), c.Acquire, Request{}), enqueue(t.Context(), c.Wait, Request{})
		require.NoError(t, c.Close())
		requireRefused(t, Closed, (<-caller).err)
		requireRefused(t, Closed, (<-consumer).err)
		held.Release(Succeeded)
		requireSettled(t, c, 3)
	})
}

func TestOverloadIsLoggedTwiceAndASlowSinkHoldsUpNobody(t *testing.T) {
	log := &logbook{delay: 20 * time.Second}
	synctest.Test(t, func(t *testing.T) {
		s := newService(newController(t, Config{Logger: slog.New(log)}), 2, 10*ms)
		s.offer("all", 600, 5*time.Second, always(Request{}))
		assert.InDelta(t, 1.0/3, s.success("all"), 0.03)
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"admission: overload began", "admission: overload ended"}, log.lines())
	})
}

func TestFailingRouteIsLoggedOnceAndSoIsItsRecovery(t *testing.T) {
	log := new(logbook)
	inBubble(t, Config{Logger: slog.New(log)}, func(t *testing.T, c *Controller) {
		for _, outcome := range []Outcome{Succeeded, Failed, Succeeded} {
			for range 500 {
				p := mustAcquire(t, c, Request{Route: "pay"})
				time.Sleep(10 * ms)
				p.Release(outcome)
			}
		}
		assert.Equal(t, []string{"admission: route is failing", "admission: route has recovered"}, log.lines())
	})
}
