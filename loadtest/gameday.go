package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/loadtest/internal/scenario"
	"github.com/headgate-go/headgate/loadtest/internal/testbed"
)

var gamedayCommand = test{
	name: "gameday", html: "gameday.html", measure: (*session).gameday,
	flags: scenario.Traffic | scenario.Request | scenario.Rate | scenario.GameDay | scenario.Ledger | scenario.Thresholds | scenario.Recovery,
	defaults: func(s *scenario.Scenario) {
		s.Plan.Pods, s.Plan.Callers, s.Plan.Timeout = testbed.Pods, engine.Immediate, testbed.Timeout
		s.Day = scenario.Day{Load: 0.7, Calm: 3 * time.Second, Pause: 2 * time.Second, Watch: 10 * time.Second, Work: time.Millisecond}
	},
	help: `Usage: loadtest gameday [flags] [URL | SCENARIO.yaml]

Stops a service for a moment under callers that time out and retry, and measures
how long it takes to recover. With no target it runs the reference ledger five
times: bare, dropping requests that nobody waits for, and with Headgate in the
server, in the callers, and in both.

  loadtest gameday
  loadtest gameday -protocol grpc -arms nothing,server -restart
  loadtest gameday -stall database,redis,tax -arms both -pause 4s
  loadtest gameday -checkout

On your own service:

  loadtest gameday -start './shop -port 8080' http://localhost:8080/items
  loadtest gameday -fault 'docker pause db' -restore 'docker unpause db' \
      -rate 300/s -max-recovery 2s checkout.yaml
`,
}

// commandLimit bounds the start of a user's service and each fault command.
const commandLimit = 2 * time.Minute

// ownService is the game day on a user's service.
type ownService struct {
	*session
	bed     *testbed.Bed
	process *testbed.Process // nil without -start
	// listening fails if the service's port is closed.
	listening func(context.Context) error
}

func (s *session) gameday(ctx context.Context) error {
	day := s.Day
	switch limit, ledgerOnly := s.Thresholds.Recovery, s.FirstGiven("arms", "stall", "work", "checkout"); {
	case limit != nil && *limit+engine.RecoveryHold > day.Watch:
		return usagef("a recovery within %v needs -watch of at least %v to be seen", *limit, *limit+engine.RecoveryHold)
	case s.Target == nil:
		return s.ledgerDay(ctx)
	case ledgerOnly != "":
		return usagef("-%s is for the reference ledger, which runs when no target is given", ledgerOnly)
	case day.Restore != "" && day.Fault == "":
		return usagef("-restore ends what -fault began: give both")
	case day.Start == "" && day.Fault == "":
		return usagef("say how to break the service: -start with a command that runs it, or -fault with one that injects the fault")
	case day.Restart && day.Start == "":
		return usagef("-restart needs -start, the command that runs the service")
	}
	bed, err := testbed.New()
	if err != nil {
		return err
	}
	defer bed.Close()
	return (&ownService{session: s, bed: bed, listening: testbed.Listening(engine.HostPort(s.Target))}).measure(ctx)
}

func (o *ownService) measure(ctx context.Context) error {
	if addr := engine.HostPort(o.Target); o.Day.Start != "" {
		if o.listening(ctx) == nil {
			return fmt.Errorf("something listens on %s already: stop it, or use -fault without -start", addr)
		}
		o.notef("Starting the service, and waiting for it on %s", addr)
		if err := o.start(ctx); err != nil {
			return err
		}
	}
	o.begin(results.GameDay, "Game day on")
	plan := o.Plan
	plan.Stages = nil
	if err := o.chooseRate(func() error { return o.findCapacity(ctx, plan, 0, 2*time.Second) }); err != nil {
		return err
	}
	faults := []fault{o.fault()}
	if o.Day.Restart {
		faults = append(faults, fault{restartFault, o.restart})
	}
	run, err := o.runFaults(ctx, cmp.Or(o.Name, o.Target.Host), plan, faults)
	if err != nil {
		return err
	}
	if o.process != nil && o.process.Exited() != nil {
		o.notef("%s", o.Secrets.Redact(o.process.Exited().Error()))
	}
	// With no threshold, the verdict is whether the service came back at all.
	o.Thresholds.Recovery = cmp.Or(o.Thresholds.Recovery, &o.Day.Watch)
	o.file.Judge(run, o.Thresholds)
	return nil
}

func (o *ownService) start(ctx context.Context) (err error) {
	if o.process, err = o.bed.Start("the service", testbed.Shell(o.Day.Start)); err != nil {
		return err
	}
	err = o.process.Await(ctx, commandLimit, o.listening)
	if o.process.Exited() != nil && o.process.Wait(ctx) == nil {
		return errors.New("the command of -start has ended: it must run the service in the foreground; for a container or a daemon, use -fault alone")
	}
	return err
}

func (o *ownService) restart(ctx context.Context) error {
	o.process.Kill()
	// The shell can be gone a moment before the server that it started.
	for i := 0; i < 100 && o.listening(ctx) == nil; i++ {
		sleep(ctx, 10*time.Millisecond)
	}
	return o.start(ctx)
}

func (o *ownService) fault() fault {
	switch {
	case o.Day.Fault == "":
		o.describeFault("the service is stopped for %v", o.Day.Pause)
		return o.hold("pause", o.process.Pause)
	case o.Day.Restore == "":
		o.describeFault("a command, for as long as it runs")
		return fault{"fault", func(ctx context.Context) error { return o.shell(ctx, "the command", o.Day.Fault) }}
	}
	o.describeFault("a command, undone by another after %v", o.Day.Pause)
	return fault{"fault", func(ctx context.Context) error {
		err := o.shell(ctx, "the command", o.Day.Fault)
		if err == nil {
			sleep(ctx, o.Day.Pause)
		}
		if ctx.Err() != nil {
			err = nil // an interrupt must not hide that the restoring failed
			o.notef("Running -restore. Another interrupt would leave the fault in place.")
		}
		// A command that failed or was interrupted may have done half of its harm.
		return errors.Join(err, o.shell(context.WithoutCancel(ctx), "the command that restores", o.Day.Restore))
	}}
}

// shell runs a command. What it leaves running stays until the game day ends.
func (o *ownService) shell(ctx context.Context, name, line string) error {
	p, err := o.bed.Start(name, testbed.Shell(line))
	if err != nil {
		return err
	}
	limit := commandLimit + o.Day.Pause
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("%s did not end within %v", name, limit))
	defer cancel()
	if err = p.Wait(ctx); err != nil {
		p.Stop()
	}
	return err
}
