package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/loadtest/internal/testbed"
)

// A fault is one thing that goes wrong in a game day.
type fault struct {
	name string
	// inject breaks something, and returns when that is over. It must undo its
	// harm and return soon once ctx has ended.
	inject func(ctx context.Context) error
}

const (
	restartFault = "restart"
	// restartAfter leaves room to see a recovery from the fault before it.
	restartAfter = 4 * time.Second
)

// hold returns a fault that calls begin, waits for -pause, and calls end.
func (s *session) hold(name string, begin func() (end func() error, err error)) fault {
	return fault{name, func(ctx context.Context) error {
		end, err := begin()
		if err != nil {
			return err
		}
		sleep(ctx, s.Day.Pause)
		return end()
	}}
}

func (s *session) describeFault(format string, args ...any) {
	if s.Day.Restart {
		format += fmt.Sprintf("; %v later the service is killed and restarted", restartAfter)
	}
	s.file.Describe("Fault", format, args...)
}

// chooseRate sets the rate from the capacity that measure finds, unless the user gave one.
func (s *session) chooseRate(measure func() error) error {
	if s.Rate > 0 {
		s.file.Describe("Load", "%g requests/s, open loop", s.Rate)
		return nil
	}
	err := measure()
	s.Rate = s.Day.Load * s.file.Capacity
	s.file.Describe("Load", "%g of that, %.0f requests/s, open loop", s.Day.Load, s.Rate)
	return err
}

// runFaults offers the plan's stages and then the steady rate, and injects the faults
// in turn. The run is invalid if the service was failing before the first.
func (s *session) runFaults(ctx context.Context, name string, plan engine.Plan, faults []fault) (*results.Run, error) {
	s.notef("Running %q at %.0f requests/s (about %v)", name, s.Rate, s.Day.Calm+time.Duration(len(faults))*(s.Day.Pause+s.Day.Watch))
	var injected []results.Fault
	var faultErr error
	// A fault takes as long as it takes, so the load ends when the last is over.
	done := make(chan struct{})
	plan.Stages, plan.Stop = append(plan.Stages, engine.Stage{Duration: engine.MaxDuration, Rate: s.Rate}), done
	plan.OnStart = func(zero time.Time) {
		go func() {
			defer close(done)
			injected, faultErr = s.inject(ctx, zero, faults)
		}()
	}
	run, err := s.offer(ctx, name, plan)
	if err != nil {
		return nil, err
	}
	<-done
	if run.Faults = injected; faultErr != nil || run.Interrupted {
		return run, faultErr
	}
	if share := run.Before().Requests.Sum().SuccessRatio(); share < 0.9 {
		run.Invalid = append(run.Invalid, engine.Problem{
			Cause:  fmt.Sprintf("only %s of the requests succeeded before the first fault", results.Percent(share)),
			Remedy: "look at the outcomes, then correct the requests, lower the load or use a quieter machine",
		})
	}
	return run, nil
}

func (s *session) inject(ctx context.Context, zero time.Time, faults []fault) (injected []results.Fault, err error) {
	wait := s.Day.Calm
	for _, f := range faults {
		if f.name == restartFault {
			wait = restartAfter
		}
		if !sleep(ctx, wait) {
			return injected, nil
		}
		start := time.Since(zero)
		if err := f.inject(ctx); err != nil && !errors.Is(err, context.Canceled) {
			return injected, fmt.Errorf("%s: %w", f.name, err)
		}
		injected, wait = append(injected, results.Fault{Name: f.name, Start: start, End: time.Since(zero)}), s.Day.Watch
	}
	sleep(ctx, wait)
	return injected, nil
}

// withBed gives use an empty bed for the reference ledger, and notes how much
// other work the machine did meanwhile.
func (s *session) withBed(use func(*testbed.Bed) error) error {
	b, err := testbed.New()
	if err != nil {
		return err
	}
	if s.rounds == 0 {
		s.rounds = testbed.Rounds(s.Day.Work)
	}
	b.Work = s.rounds
	otherWork := testbed.WatchOtherWork()
	err = use(b)
	b.Close()
	s.otherWork = max(s.otherWork, otherWork())
	return err
}

// audit ends a run on the reference ledger.
func (s *session) audit(ctx context.Context, b *testbed.Bed, run *results.Run) (err error) {
	if err := b.Exited(); err != nil && !run.Interrupted {
		return err
	}
	if run.Audit, err = b.Audit(ctx); err == nil {
		s.file.JudgeAudit(run)
	}
	return err
}
