//go:build !race

// The simulation runs on one goroutine, so the race detector would only slow it.

package sim

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/priority"
)

const (
	ms     = time.Millisecond
	second = time.Second
)

// server is a pool and the callers' patience with it.
type server struct {
	workers int
	mean    time.Duration
	service func(time.Duration) Service
	timeout time.Duration
}

var (
	pool = server{8, 9 * ms, Fixed, 250 * ms}
	tail = server{16, 13 * ms, LogNormal, second}
	wide = server{300, 200 * ms, Fixed, 2 * second}
)

func (s server) String() string { return fmt.Sprintf("%d×%v", s.workers, s.mean) }

func (s server) capacity() float64 { return float64(s.workers) / s.mean.Seconds() }

// under returns a scenario whose load is a share of the capacity.
func (s server) under(load Schedule, duration time.Duration) Scenario {
	return Scenario{Seed: *first, Duration: duration, Backend: Backend{Workers: s.workers}, Flows: []Flow{{
		Route:   "work",
		Rate:    func(at time.Duration) float64 { return load(at) * s.capacity() },
		Service: s.service(s.mean),
		Timeout: s.timeout,
	}}}
}

// misses collects what one run lacks.
type misses []string

func (m *misses) Errorf(format string, args ...any) { *m = append(*m, fmt.Sprintf(format, args...)) }

// forSeeds plays a scenario several times, with handlers that heed their callers'
// deadlines and with handlers that do not. A miss may be chance, so after one it
// plays more seeds, of which nine in ten must hold.
func forSeeds(t *testing.T, seeds uint64, s Scenario, check func(t assert.TestingT, r Result)) {
	t.Helper()
	const afterMiss = 40
	var missed uint64
	for i := uint64(0); i < seeds; i++ {
		s.Seed = *first + i
		s.Heedful = s.Seed%2 == 1
		var lacks misses
		r := Run(traced(s))
		if check(&lacks, r); len(lacks) == 0 {
			continue
		}
		t.Logf("seed %d: %s%v", s.Seed, strings.Join(lacks, ""), r)
		if missed, seeds = missed+1, max(seeds, afterMiss); missed > seeds/10 {
			t.Errorf("%d of %d seeds miss", missed, i+1)
			return
		}
	}
}

func TestOverloadOnEveryScale(t *testing.T) {
	for _, s := range []server{
		pool, tail, wide,
		{4, ms / 10, Exponential, 100 * ms}, // offered 120,000 a second
		{1, ms, Fixed, 250 * ms},
		{1, 10 * ms, Exponential, 2 * second},
		{1, 600 * ms, Fixed, 30 * second}, // offered 5 a second
		{64, 2 * ms, LogNormal, 250 * ms},
		{300, 200 * ms, LogNormal, 5 * second},
		{25, 5 * second, Exponential, 2 * time.Minute},
		{2000, 5 * second, Fixed, time.Minute},
	} {
		t.Run(s.String(), func(t *testing.T) {
			t.Parallel()
			calm := max(15*s.mean, time.Duration(3000/s.capacity()*float64(second)), 200*ms)
			scenario := s.under(Steady(0.7).Then(calm, 3), 3*calm+s.timeout)
			forSeeds(t, 4, scenario, func(t assert.TestingT, r Result) {
				assert.Zero(t, r.Between(0, calm-s.timeout/2).Count(Refused))
				assert.GreaterOrEqual(t, r.Since(calm).Goodput()/s.capacity(), 0.95)
				assert.GreaterOrEqual(t, r.Since(calm).Level(priority.Critical).Success(), 0.99)
			})
			assert.Less(t, bare(scenario).Since(calm).Level(priority.Critical).Success(), 0.5, "control")
		})
	}
}

func TestCriticalIsSafeAtOnceAndLatencySettles(t *testing.T) {
	for _, s := range []server{pool, tail, wide} {
		forSeeds(t, 4, s.under(Steady(0.7).Then(3*second, 3), 11*second), func(t assert.TestingT, r Result) {
			assert.GreaterOrEqual(t, r.Level(priority.Critical).Success(), 0.995, s)
			assert.Less(t, r.Since(7*second).P99(), 4*r.Between(0, second).P99(), s)
		})
	}
}

func TestStartIntoOverload(t *testing.T) {
	for _, s := range []server{pool, tail} {
		forSeeds(t, 4, s.under(Steady(3), 4*second), func(t assert.TestingT, r Result) {
			assert.GreaterOrEqual(t, r.Useful(second, 4*second)/float64(s.workers), 0.9, s)
		})
	}
}

func TestStartIntoOverloadWithNoLatencyToGoBy(t *testing.T) {
	s := pool.under(Steady(3), 20*second)
	s.Flows[0].Service = s.Flows[0].Service.Times(Steady(40).Then(50*ms, 1))
	forSeeds(t, 4, s, func(t assert.TestingT, r Result) {
		assert.GreaterOrEqual(t, r.Since(10*second).Goodput()/pool.capacity(), 0.9)
	})
}

func TestCallersWhoWaitLittleLongerThanTheWorkTakes(t *testing.T) {
	s := server{300, 200 * ms, Fixed, 300 * ms}
	forSeeds(t, 2, s.under(Steady(0.7).Then(2*second, 3), 12*second), func(t assert.TestingT, r Result) {
		assert.GreaterOrEqual(t, r.Since(6*second).Goodput()/s.capacity(), 0.85)
	})
}

func TestHealthyLoadIsLeftAlone(t *testing.T) {
	for _, s := range []server{pool, tail, wide, {300, 200 * ms, LogNormal, 5 * second}} {
		scenario := s.under(Steady(0.7).Then(10*second, 0.85), 30*second)
		forSeeds(t, 4, scenario, func(t assert.TestingT, r Result) {
			scenario.Seed = r.Seed
			assert.Zero(t, r.Between(0, 10*second).Count(Refused), s)
			assert.GreaterOrEqual(t, r.Level(priority.Normal).Success(), 0.999, s)
			assert.Less(t, float64(r.P99()), 1.2*float64(bare(scenario).P99()), s)
		})
	}
}

func TestTenServersRefuseNothingInAnHourAtSeventyPercent(t *testing.T) {
	for i, s := range []server{
		{1, 20 * ms, Exponential, 5 * second}, {1, 20 * ms, Fixed, second}, {2, 30 * ms, LogNormal, 5 * second},
		{4, 50 * ms, Exponential, 5 * second}, {8, 90 * ms, Fixed, 2 * second}, {8, 45 * ms, Fixed, second},
		{16, 130 * ms, LogNormal, 10 * second}, {50, 500 * ms, Exponential, 20 * second},
		{300, 2 * second, Fixed, 20 * second}, {500, 5 * second, LogNormal, 2 * time.Minute},
	} {
		t.Run(s.String(), func(t *testing.T) {
			t.Parallel()
			scenario := s.under(Steady(0.7), time.Hour)
			scenario.Seed += uint64(i)
			assert.InDelta(t, 1, Run(scenario).Success(), 0)
		})
	}
}

func TestNoDriftInAnHourOfOverload(t *testing.T) {
	for _, s := range []server{{8, 45 * ms, Fixed, second}, {16, 130 * ms, LogNormal, 10 * second}} {
		t.Run(s.String(), func(t *testing.T) {
			t.Parallel()
			r := Run(s.under(Steady(3), time.Hour))
			first, last := r.Between(time.Minute, 2*time.Minute), r.Since(59*time.Minute)
			assert.Less(t, float64(last.P99()), 1.2*float64(first.P99()), r)
			assert.Greater(t, r.Since(time.Minute).Goodput()/s.capacity(), 0.97)
			for from := time.Minute; from < time.Hour; from += time.Minute {
				assert.Greater(t, r.Between(from, from+time.Minute).Goodput()/s.capacity(), 0.85, "from %v", from)
			}
		})
	}
}

func TestSlowCreepIntoOverloadIsSeen(t *testing.T) {
	s := pool.under(func(at time.Duration) float64 { return 0.8 + 0.4*at.Minutes() }, time.Minute)
	forSeeds(t, 2, s, func(t assert.TestingT, r Result) {
		assert.GreaterOrEqual(t, r.Since(40*second).Goodput()/pool.capacity(), 0.95)
		assert.GreaterOrEqual(t, r.Level(priority.Normal).Success(), 0.99)
	})
	assert.Less(t, bare(s).Since(40*second).Goodput()/pool.capacity(), 0.5, "control")
}

func TestPoolChangesSpeed(t *testing.T) {
	s := pool.under(Steady(0.7), 16*second)
	s.Flows[0].Service = s.Flows[0].Service.Times(Steady(1).Then(2*second, 4).Then(12*second, 1))
	forSeeds(t, 4, s, func(t assert.TestingT, r Result) {
		slow := r.Between(2*second, 12*second)
		assert.GreaterOrEqual(t, slow.Goodput()/(pool.capacity()/4), 0.95)
		assert.GreaterOrEqual(t, slow.Level(priority.Critical).Success(), 0.99)
		assert.Less(t, slow.Between(7*second, 11*second).P99(), 100*ms)
		assert.InDelta(t, 1, r.Since(12*second+500*ms).Success(), 0)
	})
}

func TestPoolBecomesSoSlowThatAWaitUsesUpTheDeadline(t *testing.T) {
	s := pool.under(Steady(0.7), 8*second)
	s.Flows[0].Service = s.Flows[0].Service.Times(Steady(1).Then(2*second, 10))
	forSeeds(t, 6, s, func(t assert.TestingT, r Result) {
		assert.GreaterOrEqual(t, r.Since(2*second).Goodput()/(pool.capacity()/10), 0.78)
		assert.GreaterOrEqual(t, r.Since(2*second).Level(priority.Critical).Success(), 0.75)
	})
}

func TestSlowerPoolBehindManyRoutes(t *testing.T) {
	const routes = 30
	slow := server{8, 100 * ms, Fixed, 3 * second}
	s := slow.under(Steady(0.7/routes), time.Minute)
	flow := s.Flows[0]
	flow.Service, s.Flows = flow.Service.Times(Steady(1).Then(20*second, 4)), nil
	for i := range routes {
		flow.Route = fmt.Sprint(i)
		s.Flows = append(s.Flows, flow)
	}
	forSeeds(t, 6, s, func(t assert.TestingT, r Result) {
		assert.GreaterOrEqual(t, r.Level(priority.Critical).Success(), 0.92)
		assert.GreaterOrEqual(t, r.Since(20*second).Goodput()/(slow.capacity()/4), 0.85)
	})
}

func TestSlowerDependencyWithRoomLosesNothing(t *testing.T) {
	for _, s := range []server{
		{20, 20 * ms, Fixed, 2 * second}, {20, 20 * ms, LogNormal, 4 * second},
		{3, 50 * ms, Exponential, 10 * second}, {40, 2 * ms, Fixed, 500 * ms},
	} {
		change := 100 * s.mean
		scenario := s.under(Steady(1), 6*change)
		scenario.Workers = 0
		scenario.Flows[0].Service = scenario.Flows[0].Service.Times(Steady(1).Then(change, 10))
		forSeeds(t, 4, scenario, func(t assert.TestingT, r Result) {
			assert.GreaterOrEqual(t, r.Since(change).Success(), 0.99, s)
		})
	}
}

func TestDependencyWithRoomIsNotTakenForAFullOne(t *testing.T) {
	for _, c := range []struct {
		server
		slowdown float64
	}{{server{40, 20 * ms, Fixed, 250 * ms}, 3}, {server{5, 10 * ms, Fixed, 2 * second}, 30}} {
		s := c.under(Steady(1), 8*second)
		s.Workers, s.Flows[0].Service = 0, s.Flows[0].Service.Times(Steady(1).Then(2*second, c.slowdown))
		forSeeds(t, 6, s, func(t assert.TestingT, r Result) {
			assert.GreaterOrEqual(t, r.Since(2*second).Success(), 0.98, c)
		})
	}
}

func TestUnevenDependencyIsUsedInFullAfterAnOutage(t *testing.T) {
	s := server{20, 20 * ms, LogNormal, 500 * ms}.under(Steady(1), 6*second)
	s.Workers, s.StallAt, s.StallFor = 0, 2*second, 2*second
	forSeeds(t, 8, s, func(t assert.TestingT, r Result) {
		assert.GreaterOrEqual(t, r.Since(4*second).Success(), 0.96)
		assert.GreaterOrEqual(t, r.Since(4300*ms).Success(), 0.995)
	})
}

func TestCriticalOutwaitsALimitThatWentTooHigh(t *testing.T) {
	s := server{100, 20 * ms, Fixed, 2 * second}.under(Steady(0.2), 14*second)
	s.Flows[0].Service = s.Flows[0].Service.Times(Steady(1).Then(2*second, 10))
	forSeeds(t, 6, s, func(t assert.TestingT, r Result) {
		assert.GreaterOrEqual(t, r.Level(priority.Critical).Success(), 0.995)
		assert.Less(t, r.Between(8*second, 12*second).P99(), 500*ms)
	})
}

func TestCapacityThatFallsWhenCrowded(t *testing.T) {
	s := pool.under(Steady(0.45).Then(2*second, 3), 10*second)
	s.Crowding = 0.16
	forSeeds(t, 4, s, func(t assert.TestingT, r Result) {
		assert.GreaterOrEqual(t, r.Since(2*second).Goodput()/pool.capacity(), 0.9)
		assert.GreaterOrEqual(t, r.Level(priority.Critical).Success(), 0.995)
	})
	assert.Less(t, bare(s).Since(2*second).Goodput()/pool.capacity(), 0.1, "control")
}

func TestStormEnds(t *testing.T) {
	paused, stalled := pool.under(Steady(0.7), 8*second), pool.under(Steady(0.7), 8*second)
	paused.PauseAt, paused.PauseFor = 2*second, 2*second
	stalled.StallAt, stalled.StallFor = 2*second, 2*second
	for _, s := range []Scenario{paused, stalled} {
		s.Flows[0].Retries = 3
		forSeeds(t, 6, s, func(t assert.TestingT, r Result) {
			took, recovered := r.Recovery(4 * second)
			assert.True(t, recovered)
			assert.LessOrEqual(t, took, 400*ms)
		})
		_, recovered := bare(s).Recovery(4 * second)
		assert.False(t, recovered, "control")
	}
}

func TestBurstsAreAbsorbed(t *testing.T) {
	s := pool.under(Steady(0.3), 30*second)
	s.Flows[0].Timeout = 2 * second
	s.Flows = append(s.Flows, Flow{Route: "work", Rate: Steady(100), Clump: 200, Service: Fixed(9 * ms), Timeout: 2 * second})
	forSeeds(t, 4, s, func(t assert.TestingT, r Result) { assert.InDelta(t, 1, r.Success(), 0) })
}

func TestQuickRoutesDoNotNoticeOthers(t *testing.T) {
	quick := server{8, 5 * ms, Fixed, 250 * ms}
	for _, other := range []Flow{
		{Route: "reports", Rate: Steady(0).Then(5*second, 20), Service: Fixed(8 * second), Aside: true, Timeout: time.Minute},
		{Route: "a new mix", Rate: Steady(10).Then(5*second, 500), Service: Fixed(100 * ms), Aside: true, Timeout: second},
		{Route: "a hasty flood", Rate: Steady(0).Then(5*second, 2000), Service: Fixed(5 * ms), Aside: true, Timeout: ms},
		{Route: "a hung route", Rate: Steady(300), Service: Fixed(5 * ms).Times(Steady(1).Then(5*second, 60)), Aside: true, Timeout: 250 * ms, Level: Only(priority.Critical)},
	} {
		name := other.Route
		for _, named := range []bool{true, false} {
			s := quick.under(Steady(0.6), 20*second)
			if !named {
				other.Route, s.Flows[0].Route = "", ""
			}
			s.Flows = append(s.Flows, other)
			forSeeds(t, 6, s, func(t assert.TestingT, r Result) {
				assert.InDelta(t, 1, r.Flow(0).Success(), 0, "beside %s, named: %v", name, named)
				assert.Less(t, r.Flow(0).P99(), 10*ms, "beside %s, named: %v", name, named)
			})
		}
	}
}

func TestReportsDoNotHoldTheSlotsOfAnOverloadedPool(t *testing.T) {
	s := pool.under(Steady(0.7).Then(10*second, 3), 30*second)
	s.Flows = append(s.Flows, Flow{Route: "report", Rate: Steady(5), Service: Fixed(8 * second), Aside: true, Timeout: time.Minute})
	forSeeds(t, 4, s, func(t assert.TestingT, r Result) {
		assert.GreaterOrEqual(t, r.Flow(0).Since(10*second).Goodput()/pool.capacity(), 0.95)
		assert.GreaterOrEqual(t, r.Flow(0).Level(priority.Critical).Success(), 0.995)
	})
}

func TestOnlyTheRoutesBehindTheBottleneckAreLimited(t *testing.T) {
	for _, cachedPerSecond := range []float64{300, 3000, 8000} {
		s := pool.under(Steady(0.35).Then(2*second, 1.5), 6*second)
		s.Flows = append(s.Flows, s.Flows[0], Flow{Route: "cached", Rate: Steady(cachedPerSecond), Service: Exponential(ms), Aside: true, Timeout: 250 * ms})
		s.Flows[1].Route = "other work"
		forSeeds(t, 4, s, func(t assert.TestingT, r Result) {
			r = r.Since(2 * second)
			assert.GreaterOrEqual(t, (r.Flow(0).Goodput()+r.Flow(1).Goodput())/pool.capacity(), 0.95)
			assert.GreaterOrEqual(t, r.Level(priority.Critical).Success(), 0.995)
			assert.InDelta(t, 1, r.Flow(2).Success(), 0, "%v a second", cachedPerSecond)
		})
		assert.Less(t, bare(s).Flow(0).Since(2*second).Success(), 0.1, "control")
	}
}

func TestTenantsShareFairly(t *testing.T) {
	s := pool.under(Steady(0.5), 12*second)
	s.Flows[0].Tenant = func(r *rand.Rand) string { return fmt.Sprint(r.IntN(100)) }
	s.Flows[0].Level = Only(priority.Normal)
	for _, load := range []float64{5, 1} {
		heavy := s.Flows[0]
		heavy.Rate = Steady(0).Then(2*second, load*pool.capacity())
		heavy.Tenant = func(*rand.Rand) string { return fmt.Sprint("heavy ", load) }
		s.Flows = append(s.Flows, heavy)
	}
	forSeeds(t, 4, s, func(t assert.TestingT, r Result) {
		r = r.Since(2 * second)
		assert.GreaterOrEqual(t, r.Flow(0).Success(), 0.98)
		assert.GreaterOrEqual(t, r.Flow(0).Since(3*second).Success(), 0.99)
		assert.InDelta(t, 1, r.Flow(1).Goodput()/r.Flow(2).Goodput(), 0.75, "the heavy ones split what is left")
	})

	for i := range s.Flows {
		s.Flows[i].Tenant = nil
	}
	assert.Less(t, Run(s).Flow(0).Since(2*second).Success(), 0.3, "control")
}
