//go:build !race

package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/priority"
)

// computing returns a scenario whose handler computes, at a share of what the CPUs can do.
func computing(cpus int, compute time.Duration, load Schedule, duration time.Duration) (s Scenario, capacity float64) {
	capacity = float64(cpus) / (compute + readCost + answerCost).Seconds()
	return Scenario{Seed: *first, Duration: duration, CPUs: cpus, Flows: []Flow{{
		Route: "work", Compute: compute, Timeout: max(250*ms, 20*compute),
		Rate: func(at time.Duration) float64 { return load(at) * capacity },
	}}}, capacity
}

// ceiling is the most goodput that any guard can have at a load, as a share of
// the capacity: each request beyond it still has to be read and answered.
func ceiling(compute time.Duration, load float64) float64 {
	return 1 - (load-1)*float64(readCost+answerCost)/float64(compute)
}

type machineKind struct {
	cpus    int
	compute time.Duration
}

// machines have from 1 to 64 CPUs, with handlers slow enough to play in a moment.
var machines = []machineKind{{1, ms}, {1, 50 * ms}, {2, ms}, {4, ms / 2}, {16, 2 * ms}, {16, 50 * ms}, {64, 8 * ms}, {64, 50 * ms}}

func onEachMachine(t *testing.T, test func(t *testing.T, cpus int, compute time.Duration)) {
	for _, m := range machines {
		t.Run(fmt.Sprintf("%d×%v", m.cpus, m.compute), func(t *testing.T) {
			t.Parallel()
			test(t, m.cpus, m.compute)
		})
	}
}

func TestCPUOverload(t *testing.T) {
	onEachMachine(t, func(t *testing.T, cpus int, compute time.Duration) {
		calm := max(second, 200*compute)
		s, capacity := computing(cpus, compute, Steady(0.7).Then(calm, 3), 5*calm)
		s.Duration += s.Flows[0].Timeout // when the load stops, the oldest waiters get their turn
		r := Run(s).Between(0, 5*calm)
		settled := r.Since(3 * calm)
		t.Logf("goodput %.3f, critical %.4f, settled p99 %v", r.Since(calm).Goodput()/capacity, r.Level(priority.Critical).Success(), settled.P99())
		assert.GreaterOrEqual(t, r.Since(calm).Goodput()/capacity, 0.97*ceiling(compute, 3), r)
		assert.GreaterOrEqual(t, r.Level(priority.Critical).Success(), 0.995, r)
		assert.Less(t, settled.P99(), 25*ms+8*compute, r)
		assert.Less(t, bare(s).Since(calm).Level(priority.Critical).Success(), 0.3, "control")
	})
}

// A start costs nothing in its own round, so an idle CPU is no sign of room.
func TestHandlerThatComputesAfterAWait(t *testing.T) {
	for _, cpus := range []int{1, 4} {
		for _, wait := range []time.Duration{ms / 2, 10 * ms, 50 * ms} {
			t.Run(fmt.Sprintf("%d×%v", cpus, wait), func(t *testing.T) {
				t.Parallel()
				s, capacity := computing(cpus, ms, Steady(0.6).Then(second, 3), 4*second)
				s.Remote, s.Flows[0].ComputesLast, s.Flows[0].Service = true, true, Fixed(wait)
				forSeeds(t, 3, s, func(t assert.TestingT, r Result) {
					r = r.Between(second, 3700*ms)
					assert.GreaterOrEqual(t, r.Goodput()/capacity, 0.9*ceiling(ms, 3))
					assert.GreaterOrEqual(t, r.Level(priority.Critical).Success(), 0.97)
					assert.GreaterOrEqual(t, r.Since(1500*ms).Level(priority.Critical).Success(), 0.999)
				})
				assert.Less(t, bare(s).Since(second).Level(priority.Critical).Success(), 0.3, "control")
			})
		}
	}
}

// With -v it prints how busy the controller's lock would be.
func TestCPUOverloadAtHighRates(t *testing.T) {
	// lockHold is the mean time of a call to the engine, on sockets with two cores at 3×.
	const lockHold, µs = 750 * time.Nanosecond, time.Microsecond
	for _, m := range []struct {
		machineKind
		load float64
	}{{machineKind{4, 20 * µs}, 1.3}, {machineKind{16, 20 * µs}, 1.3}, {machineKind{64, ms}, 3}, {machineKind{64, 200 * µs}, 3}} {
		s, capacity := computing(m.cpus, m.compute, Steady(0.7).Then(200*ms, m.load), 2500*ms)
		whole := Run(s)
		r, busy := whole.Between(200*ms, 2200*ms), float64(whole.Locks)*float64(lockHold)/float64(s.Duration)
		t.Logf("%d×%v at %v×: goodput %.3f of %.3f, settled p99 %v, lock %.2f busy",
			m.cpus, m.compute, m.load, r.Goodput()/capacity, ceiling(m.compute, m.load), r.Since(1700*ms).P99(), busy)
		assert.GreaterOrEqual(t, r.Goodput()/capacity, 0.95*ceiling(m.compute, m.load), r)
		assert.GreaterOrEqual(t, r.Level(priority.Critical).Success(), 0.999, r)
		assert.Less(t, busy, 1.0/3)
	}
}

func TestStormOnTheCPUEnds(t *testing.T) {
	onEachMachine(t, func(t *testing.T, cpus int, compute time.Duration) {
		calm := max(second, 200*compute)
		s, capacity := computing(cpus, compute, Steady(0.7), calm+12*second)
		s.PauseAt, s.PauseFor, s.Flows[0].Retries = calm, 2*second, 3
		r := Run(s)
		took, recovered := r.Level(priority.Normal).Recovery(calm + s.PauseFor)
		t.Logf("recovery %v", took)
		assert.True(t, recovered, r)
		// No guard can skip the connections of callers who have left.
		left := scale(readCost+answerCost+hangUpCost, 0.7*capacity*s.PauseFor.Seconds()*4/float64(cpus))
		assert.LessOrEqual(t, took, left+s.Flows[0].Timeout, r)
		_, recovered = bare(s).Recovery(calm + s.PauseFor)
		assert.False(t, recovered, "control")
	})
}

func TestFreshRequestsOutwaitTheFloodAfterAPause(t *testing.T) {
	s, _ := computing(1, ms, Steady(0.7), 6*second)
	s.PauseAt, s.PauseFor, s.Flows[0].Retries = second, 2*second, 3
	forSeeds(t, 4, s, func(t assert.TestingT, r Result) {
		assert.InDelta(t, 1, r.Level(priority.Normal).Since(3300*ms).Success(), 0, r)
		assert.Zero(t, r.Level(priority.Critical).Since(3*second).Count(Refused), r)
	})
}

func TestSpikeOnTheCPULosesNothing(t *testing.T) {
	onEachMachine(t, func(t *testing.T, cpus int, compute time.Duration) {
		s, _ := computing(cpus, compute, Steady(0.05).Then(second, 3).Then(1300*ms, 0.05), 3*second)
		s.Flows[0].Timeout, s.Flows[0].Untold = 10*second, true
		forSeeds(t, 2, s, func(t assert.TestingT, r Result) {
			s.Seed = r.Seed
			assert.InDelta(t, 1, r.Success(), 0)
			assert.Less(t, r.P99(), 2*bare(s).P99())
		})
	})
}

func TestDearRouteOnTheCPU(t *testing.T) {
	for _, cpus := range []int{1, 4, 16} {
		t.Run(fmt.Sprint(cpus), func(t *testing.T) {
			t.Parallel()
			n, normal := float64(cpus), Only(priority.Normal)
			rare := Scenario{Seed: *first, Duration: 20 * second, CPUs: cpus, Flows: []Flow{
				{Route: "wait", Rate: Steady(300 * n), Service: Fixed(50 * ms), Aside: true, Level: normal, Timeout: 10 * second, Untold: true},
				{Route: "login", Rate: Steady(1.5 * n), Compute: 250 * ms, Level: normal, Timeout: 10 * second, Untold: true},
			}}
			r := Run(rare)
			t.Logf("p99 %v, bare %v", r.P99(), bare(rare).P99())
			assert.InDelta(t, 1, r.Success(), 0, r)
			assert.Less(t, r.P99(), 2*bare(rare).P99(), r)

			flood := Scenario{Seed: *first, Duration: 10 * second, CPUs: cpus, Flows: []Flow{
				{Route: "cheap", Rate: Steady(300 * n), Compute: ms / 10, Level: normal, Timeout: second, Untold: true},
				{Route: "dear", Rate: Steady(10*n).Then(2*second, 70*n), Compute: 40 * ms, Level: normal, Timeout: second, Untold: true},
			}}
			r = Run(flood)
			t.Logf("cheap %.4f, goodput %.3f", r.Flow(0).Since(2*second).Success(), r.Useful(2*second, 10*second)/n)
			assert.GreaterOrEqual(t, r.Flow(0).Since(2*second).Success(), 0.99, r.Flow(0))
			assert.GreaterOrEqual(t, r.Useful(2*second, 10*second)/n, 0.8, r.Flow(1))
			assert.Less(t, bare(flood).Flow(0).Since(6*second).Success(), 0.5, "control")
		})
	}
}

func TestBusyGoroutineDoesNotStarveRequests(t *testing.T) {
	s, _ := computing(1, ms, Steady(0.3), 5*second)
	s.Hogs = 1
	forSeeds(t, 4, s, func(t assert.TestingT, r Result) {
		assert.GreaterOrEqual(t, r.Level(priority.Normal).Success(), 0.999)
	})
}

func TestHighJobDoesNotStarveOthers(t *testing.T) {
	unharmed(t, 6, Scenario{Duration: 10 * second, CPUs: 2, Flows: []Flow{
		{Route: "user", Rate: Steady(50), Compute: ms, Service: Fixed(ms), Level: Only(priority.Normal), Timeout: second},
		{Route: "job", Job: Job{Start: 2 * second, Workers: 16, Calls: 1500}, Compute: 10 * ms, Service: Fixed(ms), Level: Only(priority.High), Timeout: 10 * second},
	}})
}

// After Huang et al., "Metastable Failures in the Wild", OSDI 2022. With -v it prints the grid.
func TestRecoveryAfterTheCPUIsCut(t *testing.T) {
	const from, timeout = 5 * second, 3 * second
	stayedDown, cells := 0, 0
	for _, load := range []float64{0.5, 0.7, 0.9} {
		for _, cut := range []float64{0.5, 0.8, 0.95} {
			for _, span := range []time.Duration{2 * second, 8 * second, 20 * second} {
				s, _ := computing(1, 10*ms, Steady(load), from+span+30*second)
				s.Speed, s.Flows[0].Timeout, s.Flows[0].Retries = Steady(1).Then(from, 1-cut).Then(from+span, 1), timeout, 4
				took, recovered := Run(s).Level(priority.Normal).Recovery(from + span)
				bareTook, bareRecovered := bare(s).Level(priority.Normal).Recovery(from + span)
				t.Logf("load %v, cut by %v for %v: recovered %v in %v; bare %v in %v", load, cut, span, recovered, took, bareRecovered, bareTook)
				assert.True(t, recovered)
				assert.LessOrEqual(t, took, timeout)
				if cells++; !bareRecovered {
					stayedDown++
				}
			}
		}
	}
	assert.Greater(t, stayedDown, cells/3, "control")
	assert.Less(t, stayedDown, cells, "the grid has both sides of the bare server's edge")
}

func TestBurstOfCheapWaitsIsNotSpreadOut(t *testing.T) {
	for _, wait := range []time.Duration{50 * ms, second} {
		s := Scenario{Seed: *first, Duration: 4 * second, CPUs: 1, Flows: []Flow{{
			Route: "wait", Rate: Steady(10).Then(2*second, 30_000).Then(2100*ms, 10), Level: Only(priority.Normal),
			Compute: ms / 50, Service: Fixed(wait), Timeout: 10 * second, Untold: true,
		}}}
		r, control := Run(s), bare(s)
		t.Logf("p99 %v, bare %v", r.P99(), control.P99())
		assert.InDelta(t, 1, r.Success(), 0)
		assert.Less(t, r.P99(), 2*control.P99())
	}
}
