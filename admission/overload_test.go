package admission

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/priority"
	"github.com/headgate-go/headgate/shed"
)

// withControl runs a test of protection, and again with the controller off.
func withControl(t *testing.T, test func(t *testing.T, c *Controller) (protected bool)) {
	t.Helper()
	inBubble(t, Config{}, func(t *testing.T, c *Controller) { assert.True(t, test(t, c), "protected") })
	inBubble(t, Config{Mode: Off}, func(t *testing.T, c *Controller) { assert.False(t, test(t, c), "control") })
}

func TestCriticalSurvivesAFloodOfLowOnAPool(t *testing.T) {
	withControl(t, func(t *testing.T, c *Controller) bool {
		s := newService(c, 4, 10*ms)
		s.offer("critical", 200, 5*time.Second, always(Request{Priority: priority.Critical}))
		s.offer("low", 1200, 5*time.Second, always(Request{Priority: priority.Low}))
		return s.success("critical") >= 0.999 && s.success("low") >= 0.9*200/1200
	})
}

func TestLightTenantsSurviveAHeavyOne(t *testing.T) {
	withControl(t, func(t *testing.T, c *Controller) bool {
		s := newService(c, 4, 10*ms)
		light := func(i int) Request { return Request{Tenant: fmt.Sprint(i % 100)} }
		s.offer("before", 200, time.Second, light)
		time.Sleep(time.Second)
		s.offer("heavy", 2000, 4*time.Second, always(Request{Tenant: "heavy"}))
		// All tenants share one order of arrival until the first callers are lost.
		s.offer("onset", 200, 500*ms, light)
		time.Sleep(500 * ms)
		s.offer("light", 200, 3500*ms, light)
		return s.success("onset") >= 0.7 && s.success("light") >= 0.99 && s.success("heavy") >= 0.09
	})
}

func TestOverloadBySlowUploadersIsSeen(t *testing.T) {
	withControl(t, func(t *testing.T, c *Controller) bool {
		s := newService(c, 4, 10*ms)
		s.upload = 20 * ms
		s.offer("first", 1100, 3*time.Second, always(Request{}))
		time.Sleep(3 * time.Second)
		s.offer("later", 1100, 5*time.Second, always(Request{}))
		return s.success("later") >= 0.8*400/1100
	})
}

func TestLoadFallsBackAfterAStall(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Controller) {
		s := newService(c, 1, ms)
		s.offer("all", 200, 20*time.Second, always(Request{}))
		time.Sleep(3 * time.Second)
		s.workers <- struct{}{}
		time.Sleep(2 * time.Second)
		assert.Greater(t, c.Stats().Load, 1.0)
		<-s.workers
		time.Sleep(14 * time.Second)
		assert.Less(t, c.Stats().Load, 0.5)
		s.calls.Wait()
	})
}

func TestOverloadOfOneGroupLeavesAnotherAlone(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Controller) {
		swamped, calm := newService(c, 4, 10*ms), newService(c, 4, 10*ms)
		swamped.offer("healthy", 200, time.Second, always(Request{Group: "swamped", Priority: priority.High}))
		time.Sleep(time.Second)
		swamped.offer("all", 1200, 6*time.Second, always(Request{Group: "swamped", Priority: priority.High}))
		calm.offer("all", 300, 6*time.Second, always(Request{Group: "calm", Priority: priority.Low}))
		time.Sleep(3 * time.Second)
		limits := make([]int, 200) // at any one time, another limit may be on trial
		for i := range limits {
			time.Sleep(10 * ms)
			limits[i] = c.Stats().Groups[2].Limit
		}
		slices.Sort(limits)
		s := c.Stats()
		assert.True(t, s.Overloaded)
		assert.InDelta(t, 3, s.Load, 0.3)
		assert.Zero(t, s.Groups[1].Limit)
		assert.True(t, s.Groups[2].LIFO)
		assert.InDelta(t, 5, limits[len(limits)/2], 2)
		assert.InDelta(t, 1, calm.success("all"), 0)
		assert.InDelta(t, 1.0/3, swamped.success("all"), 0.02)

		time.Sleep(3 * time.Second)
		s = c.Stats()
		assert.False(t, s.Overloaded)
		assert.Zero(t, s.Groups[2].Limit)
		assert.Zero(t, s.Load)
	})
}

func TestFreshOrLongIdleControllerRefusesNothing(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Controller) {
		for _, idle := range []time.Duration{0, 10 * time.Minute, time.Hour} {
			if idle > 0 {
				quick := newService(c, 1000, ms)
				quick.offer("all", 1000, time.Second, always(Request{}))
				quick.calls.Wait()
				time.Sleep(idle)
			}
			s := newService(c, 1000, 100*ms)
			s.offer("all", 1000, time.Second, always(Request{Priority: priority.Low}))
			assert.InDelta(t, 1, s.success("all"), 0)
			assert.Zero(t, c.Stats().Waits.Count)
			assert.False(t, math.IsNaN(c.Stats().Load))
		}
	})
}

func TestObserveReportsOverloadAndTouchesNothing(t *testing.T) {
	inBubble(t, Config{Mode: Observe, MaxConcurrency: 1}, func(t *testing.T, c *Controller) {
		s := newService(c, 4, 10*ms)
		s.offer("all", 1200, 2*time.Second, always(Request{}))
		time.Sleep(1500 * ms)
		mustAcquire(t, c, Request{Deadline: time.Now()}).Release(Abandoned)

		stats := c.Stats()
		assert.True(t, stats.Overloaded)
		assert.Greater(t, stats.Load, 2.0)
		assert.Zero(t, stats.Groups[0].Limit)
		assert.Zero(t, stats.Waits.Count)
		assert.Zero(t, stats.Refused)
		assert.EqualValues(t, 1, stats.WouldRefuse[priority.Normal.Index()][Expired])
		s.calls.Wait()
	})
}

func TestObserveGetsUsedToASlowerServiceThatKeepsUp(t *testing.T) {
	inBubble(t, Config{Mode: Observe}, func(t *testing.T, c *Controller) {
		quick, slow := newService(c, 1000, 10*ms), newService(c, 1000, 200*ms)
		quick.offer("all", 150, time.Second, always(Request{}))
		quick.calls.Wait()
		slow.offer("all", 150, 35*time.Second, always(Request{}))
		time.Sleep(34 * time.Second)
		assert.False(t, c.Stats().Overloaded)
		slow.calls.Wait()
	})
}

// fakeCPU makes a controller read the given figure.
func fakeCPU(c *Controller, reading shed.Reading) *atomic.Pointer[shed.Reading] {
	var current atomic.Pointer[shed.Reading]
	current.Store(&reading)
	c.cpu.sample = func(time.Time, float64) shed.Reading { return *current.Load() }
	return &current
}

func TestCPURuleShedsOnlyLowAndSparesLightTenants(t *testing.T) {
	for mode, want := range map[Mode]float64{Enforce: 1 - shed.Share(0.95, 0.8), Observe: 1} {
		inBubble(t, Config{Mode: mode}, func(t *testing.T, c *Controller) {
			fakeCPU(c, shed.Reading{Use: 0.95})
			s := newService(c, 1000, ms)
			s.offer("low", 1000, time.Second, always(Request{Priority: priority.Low}))
			s.offer("heavy", 1000, time.Second, always(Request{Priority: priority.Low, Tenant: "heavy"}))
			s.offer("light", 200, time.Second, func(i int) Request { return Request{Priority: priority.Low, Tenant: fmt.Sprint(i % 100)} })
			s.offer("normal", 200, time.Second, always(Request{}))
			assert.InDelta(t, want, s.success("low"), 0.08)
			assert.InDelta(t, want, s.success("heavy"), 0.15)
			assert.GreaterOrEqual(t, s.success("light"), 0.98)
			assert.InDelta(t, 1, s.success("normal"), 0)
			stats, low := c.Stats(), priority.Low.Index()
			assert.Greater(t, stats.Refused[low][CPU]+stats.WouldRefuse[low][CPU], uint64(500))

			require.NoError(t, c.Update(Config{CPUThreshold: 1, Logger: c.Config().Logger}))
			s.offer("after", 200, time.Second, always(Request{Priority: priority.Low}))
			assert.InDelta(t, 1, s.success("after"), 0)
		})
	}
}

func TestUnreadableCPUWarnsOnceAndShedsNothing(t *testing.T) {
	log := new(logbook)
	inBubble(t, Config{Logger: slog.New(log)}, func(t *testing.T, c *Controller) {
		cpu := fakeCPU(c, shed.Reading{Use: 0.99})
		s := newService(c, 1000, ms)
		s.offer("before", 100, time.Second, always(Request{Priority: priority.Low}))
		assert.Less(t, s.success("before"), 0.5)

		cpu.Store(&shed.Reading{Err: errors.New("cpu.stat is gone")})
		time.Sleep(2 * readCPUEvery)
		s.offer("after", 100, 3*time.Second, always(Request{Priority: priority.Low}))
		assert.InDelta(t, 1, s.success("after"), 0)
		assert.Equal(t, []string{
			"admission: CPU is above the threshold for low priority",
			"admission: CPU use cannot be read, so the CPU rule is off",
		}, log.lines())
	})
}
