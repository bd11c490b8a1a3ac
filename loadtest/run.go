package main

import (
	"cmp"
	"context"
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
