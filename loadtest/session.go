package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/loadtest/internal/scenario"
	"github.com/headgate-go/headgate/outbound"
)

// test is a command that measures.
type test struct {
	name, help string
	html       string // the default of -report
	flags      scenario.Group
	defaults   func(*scenario.Scenario)
	measure    func(*session, context.Context) error
}

// session is one use of a test.
type session struct {
	console
	*scenario.Scenario
	// file is nil until the measuring has begun.
	file *results.File
	// rounds and otherWork belong to withBed.
	rounds    int
	otherWork float64
}

// run reads the arguments, measures, and writes the results without secrets.
func (t test) run(ctx context.Context, c console, args []string) (err error) {
	s := &session{console: c, Scenario: &scenario.Scenario{Plan: engine.Plan{
		Protocol: engine.HTTP1, Pods: 16, Callers: engine.NoRetry, Retries: 3, MaxWorkers: 50_000, Sequence: new(atomic.Uint64),
	}}}
	defer func() {
		e := exitFor(err)
		err = exitError{e.status, s.Secrets.RedactKnown(e.message)}
	}()
	t.defaults(s.Scenario)
	flags := flag.NewFlagSet(t.name, flag.ContinueOnError)
	read, output := s.Flags(flags, t.flags), outputFlags(flags, t.html)
	flags.StringVar(&output.results, "output", "", "save the results to this `file`, for loadtest report")
	if args, err = c.parse(flags, t.help, args); err != nil {
		return err
	}
	if err := read(args); err != nil {
		return usagef("%v", err)
	}
	if err := output.check(s.File); err != nil {
		return err
	}
	if s.Plan.Target == "" && (t.flags&scenario.Ledger == 0 && t.flags&scenario.Traffic != 0 || s.Plan.Requests != nil) {
		return usagef("there is no target: give a URL, or a scenario file that has one")
	}
	if err = t.measure(s, ctx); s.file == nil || len(s.file.Runs) == 0 {
		return err
	}
	// The runs so far are kept, whatever ended the test.
	if s.file.Interrupted = s.file.Interrupted || err != nil; errors.Is(err, context.Canceled) {
		err = nil
	}
	s.file.ExcuseOtherWork(s.otherWork, runtime.NumCPU())
	s.file.Redact(s.Secrets.Redact)
	written := output.write(c, s.file)
	return cmp.Or(err, written)
}

// begin starts the results of a test on the user's service.
func (s *session) begin(kind results.Kind, title string) {
	s.file = results.New(kind, cmp.Or(s.Name, title+" "+s.Target.Host))
	s.file.Describe("Target", "%s://%s, over %s", s.Target.Scheme, s.Target.Host, protocolNames[s.Plan.Protocol])
	s.file.Describe("Callers", "%d pods that wait %v for an attempt and %s", s.Plan.Pods, s.Plan.Timeout, map[engine.Callers]string{
		engine.NoRetry:   "do not retry",
		engine.Immediate: fmt.Sprintf("retry at once, up to %d times", s.Plan.Retries),
		engine.Outbound:  "each use an outbound policy",
	}[s.Plan.Callers])
}

var protocolNames = map[engine.Protocol]string{engine.HTTP1: "HTTP/1.1", engine.HTTP2: "HTTP/2", engine.GRPC: "gRPC"}

// offer runs a plan, and returns the run as it stands in the results.
func (s *session) offer(ctx context.Context, name string, plan engine.Plan) (*results.Run, error) {
	result, err := engine.Run(ctx, plan)
	if err != nil {
		return nil, errors.Join(err, ctx.Err())
	}
	if len(s.file.Runs) == 0 && len(result.Addresses) > 1 {
		s.file.Describe("Spread", "over %s", strings.Join(result.Addresses, ", "))
	}
	if len(s.file.Runs) == 0 && len(result.Unanswered) > 0 {
		s.file.Describe("Left out", "%s, which did not answer", strings.Join(result.Unanswered, ", "))
	}
	run := results.Run{Name: name, Result: *result}
	if plan.Callers == engine.Outbound {
		policy, _ := outbound.New(outbound.Config{}) // the zero Config is valid
		run.StartingRetries = int64(plan.Pods) * int64(policy.Stats().Budget)
	}
	return s.file.Add(run), nil
}

// findCapacity notes the capacity in the results. Zero workers means as many as it takes.
func (s *session) findCapacity(ctx context.Context, plan engine.Plan, workers int, length time.Duration) (err error) {
	s.notef("Measuring the capacity")
	if s.file.Capacity, err = engine.Capacity(ctx, plan, workers, length); err != nil {
		return fmt.Errorf("measure the capacity: %w", err)
	}
	s.file.Describe("Capacity", "%.0f requests/s of the whole mix, measured in a closed loop", s.file.Capacity)
	if workers == 0 {
		sleep(ctx, length/2) // what the workers left in the service's queues must drain
	}
	return nil
}

// sleep waits for d, and reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
