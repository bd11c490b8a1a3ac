//go:build !race

package sim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/priority"
)

// pulses is high for the first part of each period but the first, and low otherwise.
func pulses(low, high float64, period, part time.Duration) Schedule {
	return func(at time.Duration) float64 {
		if at > period && at%period < part {
			return high
		}
		return low
	}
}

// In each of these the rounds are long, and the first route's own work is not the cause.
func TestOtherWorkOnTheCPULosesNoRequest(t *testing.T) {
	for name, s := range map[string]Scenario{
		"busy goroutines from the start": {Hogs: 2, Flows: []Flow{
			{Route: "a", Rate: Steady(1000), Compute: ms / 10, Service: Fixed(300 * ms), Timeout: 2 * second},
		}},
		"busy goroutines, and a dependency that slows": {Hogs: 2, Flows: []Flow{
			{Route: "a", Rate: Steady(1500), Compute: ms / 5, Service: Fixed(10 * ms).Times(Steady(1).Then(3*second, 30)), Timeout: 2 * second},
		}},
		"a CPU that is throttled now and then": {Speed: pulses(1, 0.1, second, 200*ms), Flows: []Flow{
			{Route: "a", Rate: Steady(1500), Compute: ms / 2, ComputesLast: true, Service: Fixed(100 * ms), Timeout: second},
		}},
		"rare long requests under the same name": {Flows: []Flow{
			{Rate: Steady(1500), Compute: ms / 10, Service: Fixed(20 * ms), Timeout: second},
			{Rate: Steady(6), Compute: 150 * ms, Timeout: 5 * second},
		}},
		"bursts that lose another route's impatient callers": {Flows: []Flow{
			{Route: "sync", Rate: pulses(200, 6000, 4*second, 300*ms), Compute: ms, Timeout: 30 * second, Untold: true},
			{Route: "page", Rate: Steady(30), Compute: ms, Timeout: 100 * ms, Untold: true},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.Duration, s.CPUs, s.Remote = 10*second, 2, true
			for i := range s.Flows {
				s.Flows[i].Level = Only(priority.Normal)
			}
			unharmed(t, 4, s)
		})
	}
}

func TestCallersWhoGiveUpByHabitDoNotStartShedding(t *testing.T) {
	unharmed(t, 8, Scenario{Duration: 20 * second, Backend: Backend{Workers: 40}, Flows: []Flow{
		{Route: "search", Rate: Steady(500), Clump: 100, ClumpAt: 3 * second, Level: Only(priority.Normal), Service: LogNormal(40 * ms), Timeout: 5 * second, Untold: true},
		{Route: "search", Rate: Steady(30), Level: Only(priority.Normal), Service: LogNormal(40 * ms), Timeout: 60 * ms, Untold: true},
	}})
}

func TestFailoverToASlowerDatabase(t *testing.T) {
	const back = 14 * second
	s := Scenario{Duration: 30 * second, Backend: Backend{Workers: 40, StallAt: 10 * second, StallFor: 4 * second}, Flows: []Flow{
		{Route: "get", Rate: Steady(150), Level: Only(priority.Normal), Service: Fixed(3*ms).Plus(back, 10*ms), Timeout: 2 * second},
		{Route: "charge", Rate: Steady(200), Level: Only(priority.High), Service: LogNormal(15*ms).Plus(back, 30*ms), Timeout: 10 * second},
	}}
	forSeeds(t, 6, s, func(t assert.TestingT, r Result) {
		assert.InDelta(t, 1, r.Flow(1).Success(), 0)
		assert.InDelta(t, 1, r.Since(back+4*second).Success(), 0)
	})
}

// The first long requests may start unseen, before anything is known of their cost.
func TestLightRequestsAreNotBlamedForTheFirstLongOnes(t *testing.T) {
	s := Scenario{Duration: 6 * second, CPUs: 1, Flows: []Flow{
		{Route: "wait", Rate: Steady(300), Service: Fixed(50 * ms), Level: Only(priority.Normal), Timeout: 10 * second},
		{Route: "login", Rate: Steady(0).Then(second, 1.5), Compute: 250 * ms, Level: Only(priority.Normal), Timeout: 10 * second},
	}}
	forSeeds(t, 20, s, func(t assert.TestingT, r Result) {
		s.Seed = r.Seed
		assert.Less(t, r.Flow(0).P99(), 2*bare(s).Flow(0).P99())
	})
}
