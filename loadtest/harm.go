package main

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/loadtest/internal/scenario"
)

var harmCommand = test{
	name: "harm", measure: (*session).harm,
	flags:    scenario.Traffic | scenario.Request | scenario.Rate | scenario.Length,
	defaults: func(s *scenario.Scenario) { s.Plan.Timeout, s.Duration = 10*time.Second, 10*time.Second },
	help: `Usage: loadtest harm [flags] URL | SCENARIO.yaml

Offers three loads that a service should survive, each for -duration: a steady
-rate (by default half its capacity), a short spike, and a batch job of -workers.
It says whether any request was lost or slowed. To see whether a guard does harm,
run it without the guard and with it, at the same rate, and compare:

  loadtest harm -rate 200/s -output bare.json checkout.yaml
  loadtest harm -rate 200/s -output guarded.json checkout.yaml
  loadtest report bare.json guarded.json
`,
}

// A spike is spikeFactor times the steady rate, or 3 times the capacity. Its
// backlog grows at twice the capacity and drains at half of it, so the service
// is busy for spikeBusy times the length of the spike.
const spikeFactor, spikeBusy = 6, 5

func (s *session) harm(ctx context.Context) error {
	s.begin(results.Harm, "Test for harm on")
	rate, timeout := s.Rate, s.Plan.Timeout
	if rate == 0 {
		if err := s.findCapacity(ctx, s.Plan, 0, min(max(s.Duration, 400*time.Millisecond), 2*time.Second)); err != nil {
			return err
		}
		rate = math.Ceil(s.file.Capacity / 2)
	}
	// Neither the spike nor the batch job queues for more than half the timeout.
	spike := min(500*time.Millisecond, timeout/(2*spikeBusy), s.Duration/(2*spikeBusy))
	workers := cmp.Or(s.Workers, int(max(1, min(50, rate*timeout.Seconds()))))
	s.file.Describe("Load", "-rate %g/s for %v; the same with a spike to %g/s for %v; a batch job of %d workers", rate, s.Duration, spikeFactor*rate, spike, workers)

	for _, load := range []struct {
		name    string
		workers int
		stages  []engine.Stage
	}{
		{"steady", 0, []engine.Stage{{Rate: rate, Duration: s.Duration}}},
		{"spike", 0, []engine.Stage{{Rate: rate, Duration: 2 * spike}, {Rate: spikeFactor * rate, Duration: spike}, {Rate: rate, Duration: s.Duration - 3*spike}}},
		{"batch", workers, []engine.Stage{{Duration: s.Duration}}},
	} {
		s.notef("Offering the %s load for %v", load.name, s.Duration)
		plan := s.Plan
		plan.Workers, plan.Stages = load.workers, load.stages
		run, err := s.offer(ctx, load.name, plan)
		if err != nil || !run.Valid() {
			return err
		}
		s.file.JudgeHarm(run, spikeBusy*spike)
	}
	return nil
}
