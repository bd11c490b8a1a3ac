package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/loadtest/internal/scenario"
)

var runCommand = test{
	name: "run", measure: (*session).run,
	flags: scenario.Traffic | scenario.Request | scenario.Rate | scenario.Length | scenario.Thresholds,
	defaults: func(s *scenario.Scenario) {
		s.Plan.Timeout, s.Plan.Even, s.Rate, s.Duration = 5*time.Second, true, 50, 10*time.Second
	},
	help: `Usage: loadtest run [flags] URL | SCENARIO.yaml

Offers load on a schedule, whatever the service does, and times each request
from when it was due. With -workers, each worker waits for its answer instead.

  loadtest run -rate 500/s -duration 30s 'http://localhost:8080/items/${int(1,999)}'
  loadtest run -workers 50 -body '{"id":"a"}' grpc://localhost:8081/shop.v1.Shop/GetItem
  loadtest run -output before.json -min-goodput 99% -max-p99 200ms checkout.yaml
`,
}

func (s *session) run(ctx context.Context) error {
	plan := s.Plan
	if plan.Workers = s.Workers; plan.Stages == nil {
		plan.Stages = []engine.Stage{{Rate: s.Rate, Duration: s.Duration}}
	}
	var stages []string
	for _, stage := range plan.Stages {
		load := fmt.Sprintf("%g/s for", stage.Rate)
		if plan.Workers > 0 {
			load = fmt.Sprintf("%d workers in a closed loop for", plan.Workers)
		} else if stage.Ramp {
			load = fmt.Sprintf("a ramp to %g/s in", stage.Rate)
		}
		stages = append(stages, load+" "+stage.Duration.String())
	}
	s.begin(results.Load, "Load on")
	s.file.Describe("Load", "%s", strings.Join(stages, ", then "))
	s.notef("Sending to %s for %v", s.Target.Host, plan.Length())
	run, err := s.offer(ctx, cmp.Or(s.Name, s.Target.Host), plan)
	if err == nil {
		// A scenario file may also serve a game day, but here there is no fault.
		s.Thresholds.Recovery, s.Thresholds.Settling = nil, nil
		s.file.Judge(run, s.Thresholds)
	}
	return err
}

var sweepCommand = test{
	name: "sweep", html: "sweep.html", measure: (*session).sweep,
	flags:    scenario.Traffic | scenario.Request | scenario.Sweeping,
	defaults: func(s *scenario.Scenario) { s.Plan.Timeout, s.Sweep.Step = time.Second, 5*time.Second },
	help: `Usage: loadtest sweep [flags] URL | SCENARIO.yaml

Finds the capacity of a service, then offers it rising load, up to three times
that. It says where requests begin to fail, which, and what becomes of goodput.

  loadtest sweep -timeout 250ms http://localhost:8080/items
  loadtest sweep -rates 100,200,400,800 -output after.json checkout.yaml
`,
}

// sweepLoads are the steps, as shares of the capacity.
var sweepLoads = []float64{0.25, 0.5, 0.75, 0.9, 1.1, 1.5, 2, 3}

func (s *session) sweep(ctx context.Context) error {
	s.begin(results.Sweep, "Sweep of")
	plan, rates, step := s.Plan, s.Sweep.Rates, s.Sweep.Step
	if rates == nil {
		if err := s.findCapacity(ctx, plan, 0, min(step, 2*time.Second)); err != nil {
			return err
		}
		for _, load := range sweepLoads {
			rates = append(rates, min(load*s.file.Capacity, engine.MaxRate))
		}
	}
	s.file.Describe("Steps", "%v each; the figures are of the second half", step)
	for i, rate := range rates {
		s.notef("Step %d of %d: %.0f requests/s for %v", i+1, len(rates), rate, step)
		plan.Stages, plan.Warmup = []engine.Stage{{Rate: rate, Duration: step}}, (step/2 + engine.BucketWidth - 1).Truncate(engine.BucketWidth)
		run, err := s.offer(ctx, fmt.Sprintf("step %d", i+1), plan)
		if errors.Is(err, engine.ErrNoArrival) && i+1 < len(rates) {
			continue
		}
		// A generator that failed at this rate would fail at a higher one.
		if err != nil || !run.Valid() {
			return err
		}
	}
	return nil
}
