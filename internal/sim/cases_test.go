//go:build !race

package sim

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

// protected checks an overload from the given time on, and that the bare server fails it.
func protected(t *testing.T, s Scenario, from time.Duration, capacity float64) {
	t.Helper()
	forSeeds(t, 6, s, func(t assert.TestingT, r Result) {
		assert.GreaterOrEqual(t, r.Since(from).Goodput()/capacity, 0.9)
		assert.GreaterOrEqual(t, r.Since(from).Level(priority.Critical).Success(), 0.98)
	})
	assert.Less(t, bare(s).Since(from).Level(priority.Critical).Success(), 0.4, "control")
}

func unharmed(t *testing.T, seeds uint64, s Scenario) {
	t.Helper()
	forSeeds(t, seeds, s, func(t assert.TestingT, r Result) { assert.InDelta(t, 1, r.Flow(0).Success(), 0.001) })
}

func TestEnforcingAfterAnOverloadHasBegun(t *testing.T) {
	for _, mode := range []engine.Mode{engine.Observe, engine.Off} {
		s := tail.under(Steady(0.7).Then(2*second, 3), 24*second)
		s.Mode, s.EnforceAt = mode, 5*second
		protected(t, s, 14*second, tail.capacity()) // a pool that ignores its callers has 7 s of dead work
	}
}

func TestStreamsThatWaitForAPool(t *testing.T) {
	for _, pool := range []server{{10, 300 * ms, Fixed, 2 * second}, {10, 3 * second, Exponential, time.Minute}} {
		s := pool.under(Steady(0.5).Then(10*pool.mean, 3), 10*pool.mean+20*pool.timeout)
		s.Flows[0].Stream, s.Flows[0].Untold = true, true
		protected(t, s, 10*pool.mean, pool.capacity())
	}
}

func TestHandlerThatCallsItsOwnServer(t *testing.T) {
	s := pool.under(Steady(0.7).Then(2*second, 3), 10*second)
	s.Flows[0].Calls = &Flow{Route: "inner", Timeout: pool.timeout}
	protected(t, s, 2*second, pool.capacity())

	s.Flows[0].Rate, s.Flows[0].Timeout = Steady(0.6*pool.capacity()), second
	s.Flows[0].Calls.Timeout, s.StallAt, s.StallFor = second, 2*second, 200*ms
	unharmed(t, 6, s)
}

func TestSlowUploadsAreLeftOutOfTheLatency(t *testing.T) {
	s := pool.under(Steady(0.7).Then(2*second, 3), 10*second)
	s.Flows[0].Upload = 20 * ms
	protected(t, s, 2*second, pool.capacity())
}

func TestHealthyRouteBesideOneThatHangs(t *testing.T) {
	unharmed(t, 6, Scenario{Duration: time.Minute, Flows: []Flow{
		{Route: "healthy", Rate: Steady(20), Service: Fixed(100 * ms), Timeout: 2 * second},
		{Route: "hung", Rate: Steady(100), Service: Fixed(10 * ms), Hanging: Steady(0).Then(10*second, 1), Timeout: 2 * second},
	}})
}

func TestDependencyWithRoomThatBecomesThirtyTimesSlower(t *testing.T) {
	for _, shape := range []func(time.Duration) Service{Fixed, LogNormal} {
		unharmed(t, 30, Scenario{Duration: 3 * time.Minute, Flows: []Flow{
			{Route: "work", Rate: Steady(20), Service: shape(100 * ms).Times(Steady(1).Then(30*second, 30)), Timeout: time.Minute, Untold: true},
		}})
	}
}

func TestGroupCommitNearItsCapacity(t *testing.T) {
	commit := server{100, 125 * ms, Fixed, 2 * second}
	s := commit.under(Steady(0.1).Then(5*second, 0.8), time.Minute)
	s.Commit, s.PerRow = true, 0.8
	unharmed(t, 6, s)
}

func TestSheddingDoesNotSustainItself(t *testing.T) {
	s := Scenario{Duration: 20 * second, Backend: Backend{Workers: 8, StallAt: 2 * second, StallFor: 3 * second}, Flows: []Flow{
		{Route: "job", Job: Job{Workers: 50, Calls: 1 << 30}, Level: Only(priority.Normal), Service: Fixed(9 * ms), Timeout: second},
	}}
	forSeeds(t, 6, s, func(t assert.TestingT, r Result) { assert.InDelta(t, 1, r.Since(9*second).Success(), 0) })
}

func TestImpatientCallersDoNotTurnASpikeIntoAnOverload(t *testing.T) {
	s := pool.under(Steady(0.3).Then(2*second, 2.5).Then(2500*ms, 0.3), 6*second)
	s.Flows = append(s.Flows, s.Flows[0])
	s.Flows[0].Timeout, s.Flows[0].Untold = 10*second, true
	s.Flows[1].Timeout, s.Flows[1].Rate = 50*ms, Steady(0.1*pool.capacity())
	unharmed(t, 6, s)
}

func TestTenantIsAsHeavyAsTheTimeThatItUses(t *testing.T) {
	s := Scenario{Duration: 20 * second, Backend: Backend{Workers: 8}, Flows: []Flow{
		{Rate: Steady(600), Service: Fixed(2 * ms), Tenant: named("many cheap")},
		{Rate: Steady(20).Then(2*second, 200), Service: Fixed(100 * ms), Tenant: named("few dear")},
	}}
	for i := range s.Flows {
		s.Flows[i].Route, s.Flows[i].Level, s.Flows[i].Timeout = "search", Only(priority.Normal), 2*second
	}
	forSeeds(t, 4, s, func(t assert.TestingT, r Result) {
		assert.GreaterOrEqual(t, r.Flow(0).Since(10*second).Success(), 0.99)
	})
	assert.Less(t, bare(s).Flow(0).Since(10*second).Success(), 0.5, "control")
}

func named(tenant string) func(*rand.Rand) string { return func(*rand.Rand) string { return tenant } }

// The first answers of uneven work are its quickest, and must not set the baseline.
func TestColdStartOfUnevenWork(t *testing.T) {
	unharmed(t, 60, server{50, 500 * ms, Exponential, 20 * second}.under(Steady(0.7), time.Minute))
}

// After a lag, delay is put down to the CPU. That must not set a flooded route free.
func TestShortPauseInAnOverload(t *testing.T) {
	for _, pause := range []time.Duration{100 * ms, 125 * ms, 150 * ms} {
		s := pool.under(Steady(0.7).Then(second, 3), 4*second)
		s.CPUs, s.PauseAt, s.PauseFor = 1, 1300*ms, pause
		protected(t, s, second, pool.capacity())
	}
}

func TestSlowReadersDoNotHideWhatTheServerDoes(t *testing.T) {
	unharmed(t, 6, Scenario{Duration: 20 * second, Flows: []Flow{
		{Route: "work", Rate: Steady(500), Service: Fixed(20 * ms).Times(Steady(1).Then(10*second, 5)), Download: 300 * ms, Timeout: 2 * second},
	}})

	s := pool.under(Steady(0.7).Then(2*second, 3), 12*second)
	s.Flows[0].Download, s.Flows[0].Timeout = 100*ms, second
	protected(t, s, 2*second, pool.capacity())
}

func TestLossesUnderAFirstLimitDoNotProveAnOverload(t *testing.T) {
	unharmed(t, 6, Scenario{Duration: 30 * second, Backend: Backend{Workers: 200}, Flows: []Flow{{
		Route: "failed fast for a while", Rate: Steady(400), Timeout: 1500 * ms,
		Service: LogNormal(100 * ms).Times(Steady(1).Then(5*second, 0.005).Then(15*second, 1)),
	}}})
}

func TestSlowerRouteStaysOutOfAnothersTightLimit(t *testing.T) {
	unharmed(t, 6, Scenario{Duration: 30 * second, Backend: Backend{Workers: 8}, Flows: []Flow{
		{Route: "slower", Rate: Steady(200), Service: Fixed(50 * ms).Times(Steady(1).Then(15*second, 2)), Aside: true, Timeout: second},
		{Route: "overloaded", Rate: Steady(200).Then(5*second, 600), Service: Fixed(20 * ms), Timeout: 300 * ms},
	}})
}

// To a replica that shares a pool, this looks like the others' queue.
func TestSlowWorkWithRoomIsNoReasonToGiveWay(t *testing.T) {
	s := Scenario{Duration: 30 * second, Backend: Backend{StallAt: 5 * second, StallFor: second}, Flows: []Flow{{
		Route: "work", Rate: Steady(200).Then(5*second, 600), Timeout: 400 * ms, Service: Fixed(50 * ms).Times(Steady(1).Then(5*second, 4)),
	}}}
	forSeeds(t, 6, s, func(t assert.TestingT, r Result) { assert.InDelta(t, 1, r.Since(12*second).Success(), 0.001) })
}

func TestRequestsThatHangDoNotProlongAnOutage(t *testing.T) {
	const from, to = 10 * second, 25 * second
	s := Scenario{Duration: 45 * second, Flows: []Flow{{
		Route: "work", Rate: Steady(200), Service: LogNormal(50 * ms), Hanging: Steady(0).Then(from, 1).Then(to, 0), Timeout: 10 * second,
	}}}
	forSeeds(t, 6, s, func(t assert.TestingT, r Result) {
		s.Seed = r.Seed
		assert.GreaterOrEqual(t, r.Success(), bare(s).Success()-0.01)
	})
}

func TestBurstOnADependencyThatHasBecomeSlower(t *testing.T) {
	s := Scenario{Duration: 15 * second, Flows: []Flow{{
		Route: "work", Rate: Steady(50).Then(11*second, 8000).Then(11100*ms, 50), Timeout: second,
		Service: Fixed(40 * ms).Times(Steady(1).Then(9*second, 5)),
	}}}
	forSeeds(t, 6, s, func(t assert.TestingT, r Result) {
		assert.InDelta(t, 1, r.Success(), 0)
		assert.Less(t, r.P99(), 250*ms)
	})
}

func TestQuickRouteDoesNotWaitForTheSlotsOfReports(t *testing.T) {
	s := Scenario{Duration: 40 * second, Backend: Backend{Workers: 16, Order: Shared}, Flows: []Flow{
		{Route: "api", Rate: Steady(300), Service: Exponential(3 * ms), Timeout: 500 * ms},
		{Route: "report", Rate: Steady(8), Clump: 80, ClumpAt: 10 * second, Service: Fixed(300 * ms), Timeout: 30 * second},
	}}
	forSeeds(t, 6, s, func(t assert.TestingT, r Result) {
		s.Seed = r.Seed
		assert.InDelta(t, 1, r.Flow(0).Success(), 0.001)
		assert.Less(t, r.Flow(0).P99(), 2*bare(s).Flow(0).P99())
	})
}

func TestImpatientCallersWhoSendNoDeadlineDoNotSpeakForPatientOnes(t *testing.T) {
	s := pool.under(Steady(0.3).Then(2*second, 2.5).Then(2500*ms, 0.3), 6*second)
	s.Flows[0].Timeout, s.Flows[0].Untold = 10*second, true
	s.Flows = append(s.Flows, s.Flows[0])
	s.Flows[1].Timeout, s.Flows[1].Rate = 50*ms, Steady(0.1*pool.capacity())
	unharmed(t, 6, s)
}

func TestQuickRoutesDoNotShortenTheWaitOfSlowOnes(t *testing.T) {
	s := Scenario{Duration: 200 * second, Backend: Backend{Workers: 8}}
	for i, work := range []time.Duration{100 * ms, 200 * ms, 400 * ms, 1600 * ms} {
		s.Flows = append(s.Flows, Flow{
			Route: work.String(), Service: Fixed(work), Timeout: 120 * second,
			Rate: Steady(0.8/work.Seconds()).Then(60*second, 12/work.Seconds()).Then(time.Duration(70+i)*second, 0.8/work.Seconds()),
		})
	}
	forSeeds(t, 6, s, func(t assert.TestingT, r Result) { assert.InDelta(t, 1, r.Since(0).Success(), 0.001) })
}
