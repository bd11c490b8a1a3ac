package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/loadtest/internal/testbed"
)

// An arm is one run of the ledger's game day. Arms differ only in protection.
type arm struct {
	word, name, about string
	ledgerFlags       []string // none for a protected ledger
	callers           engine.Callers
}

var arms = []arm{
	{"nothing", "nothing", "bare ledger, callers retry at once", []string{"-protect=false"}, engine.Immediate},
	{"drop", "drop only", "ledger drops what nobody waits for, callers retry at once", []string{"-protect=false", "-drop-expired"}, engine.Immediate},
	{"server", "server only", "protected ledger, callers retry at once", nil, engine.Immediate},
	{"callers", "callers only", "bare ledger, callers use outbound", []string{"-protect=false"}, engine.Outbound},
	{"both", "both", "protected ledger, callers use outbound", nil, engine.Outbound},
}

const (
	// maxAmplification bounds the attempts for each request of callers with a
	// retry budget, starting balances aside.
	maxAmplification = 1.1
	// surgeFactor multiplies the rate of checkouts, by default to 2.1 times the capacity.
	surgeFactor = 3
	// capacityWorkers are enough to fill a ledger's commit groups, and too few to time out.
	capacityWorkers = 32
)

func (s *session) ledgerDay(ctx context.Context) error {
	if name := s.FirstGiven("start", "fault", "restore", "callers", "header", "method", "body", "priority", "idempotency-key",
		"expect-status", "expect-text", "cacert", "cert", "key", "insecure"); name != "" {
		return usagef("-%s is for a service of your own: give its URL as well", name)
	}
	if err := testbed.Installed("redis-server"); err != nil && slices.Contains(s.Day.Stalls, "redis") {
		return err
	}
	s.describeLedgerDay()
	err := s.chooseRate(func() error {
		return s.withLedger(ctx, arms[0], func(l *ledgerRun) error {
			l.plan.Timeout = 5 * time.Second
			return s.findCapacity(ctx, l.plan, capacityWorkers, s.Day.Calm)
		})
	})
	switch {
	case s.Day.Stalls != nil:
		s.describeFault("a stall of %v in each of: %s", s.Day.Pause, strings.Join(s.Day.Stalls, ", "))
	case s.Day.Checkout:
		s.describeFault("a surge to %d times that load for %v", surgeFactor, s.Day.Pause)
	default:
		s.describeFault("the ledger is stopped for %v", s.Day.Pause)
	}
	for _, a := range arms {
		if err == nil && !s.file.Interrupted && (s.Day.Arms == nil || slices.Contains(s.Day.Arms, a.word)) {
			err = s.withLedger(ctx, a, func(l *ledgerRun) error { return l.measure(ctx) })
		}
	}
	return err
}

// describeLedgerDay starts the results, and gives a checkout its own defaults.
func (s *session) describeLedgerDay() {
	title, mix, retries := "the reference ledger", testbed.Mix, fmt.Sprintf("retry up to %d times", s.Plan.Retries)
	if s.Day.Checkout {
		title, mix, retries = "a checkout service that calls the ledger", testbed.CheckoutTask, "do not retry; the checkout service does"
		if s.FirstGiven("timeout") == "" {
			s.Plan.Timeout = time.Second
		}
		if s.FirstGiven("pause") == "" {
			s.Day.Pause = 5 * time.Second
		}
	}
	s.file = results.New(results.GameDay, cmp.Or(s.Name, "Game day: "+title+" over "+protocolNames[s.Plan.Protocol]))
	s.file.Describe("Ledger", "SQLite, GOMAXPROCS=1, slowed in every arm by %v of hashing for each call", s.Day.Work)
	s.file.Describe("Callers", "%d pods that wait %v for an attempt and %s", s.Plan.Pods, s.Plan.Timeout, retries)
	s.file.Describe("Requests", "%s", mix)
}

// ledgerRun is an arm with a fresh ledger, its dependencies and its callers.
type ledgerRun struct {
	*session
	arm
	bed      *testbed.Bed
	ledger   *testbed.Ledger
	plan     engine.Plan
	faults   []fault
	refusals map[string]int64
}

func (s *session) withLedger(ctx context.Context, a arm, use func(*ledgerRun) error) error {
	return s.withBed(func(b *testbed.Bed) (err error) {
		l := &ledgerRun{session: s, arm: a, bed: b, plan: s.Plan, refusals: make(map[string]int64)}
		flags := slices.Clone(a.ledgerFlags)
		for _, name := range s.Day.Stalls {
			stall, flag, err := b.Dependency(ctx, name)
			if err != nil {
				return err
			}
			flags, l.faults = append(flags, flag...), append(l.faults, s.hold(name, stall))
		}
		if l.ledger, err = b.StartLedger(ctx, flags...); err != nil {
			return err
		}
		traffic := b.Traffic(l.ledger.Target(s.Plan.Protocol), s.Plan.Protocol)
		if traffic.Callers = a.callers; s.Day.Checkout {
			if traffic, err = b.StartCheckout(ctx, l.ledger, s.Plan.Protocol, a.callers == engine.Outbound); err != nil {
				return err
			}
		}
		l.plan.Target, l.plan.Protocol, l.plan.Callers = traffic.Target, traffic.Protocol, traffic.Callers
		l.plan.Requests, l.plan.OnKey, l.plan.Stages = traffic.Requests, traffic.OnKey, nil
		return use(l)
	})
}

func (l *ledgerRun) measure(ctx context.Context) error {
	switch {
	case l.faults != nil:
	case l.Day.Checkout:
		l.plan.Stages = []engine.Stage{{Rate: l.Rate, Duration: l.Day.Calm}, {Rate: surgeFactor * l.Rate, Duration: l.Day.Pause}}
		l.faults = []fault{{results.Surge, func(ctx context.Context) error { sleep(ctx, l.Day.Pause); return nil }}}
	default:
		l.faults = []fault{l.hold("pause", l.ledger.Pause)}
	}
	if l.Day.Restart {
		l.faults = append(l.faults, fault{restartFault, func(ctx context.Context) error {
			err := l.noteRefusals(ctx)
			l.ledger.Kill()
			// An interrupt must not leave a ledger that is only half started.
			return errors.Join(err, l.ledger.Start(context.WithoutCancel(ctx)))
		}})
	}
	run, err := l.runFaults(ctx, l.name, l.plan, l.faults)
	if err == nil {
		run.About, run.Control, run.ServerRefusals = l.about, l.ledgerFlags != nil, l.refusals
		err = cmp.Or(l.bed.Exited(), l.noteRefusals(ctx), l.audit(ctx, l.bed, run))
	}
	if err == nil && !run.Interrupted {
		l.judge(run)
	}
	return err
}

// noteRefusals saves a protected ledger's counts, which end with its process.
func (l *ledgerRun) noteRefusals(ctx context.Context) error {
	if l.ledgerFlags != nil {
		return nil
	}
	return l.ledger.AddRefusals(ctx, l.refusals)
}

// judge asks nothing of the arm "drop", which is there to compare with.
func (l *ledgerRun) judge(run *results.Run) {
	t := l.Thresholds
	switch {
	case l.Day.Checkout:
		if !run.Control {
			t.Recovery = cmp.Or(t.Recovery, &l.Day.Watch)
			l.file.Judge(run, t)
		}
		return
	case !run.Control:
		t.Recovery, t.Settling = cmp.Or(t.Recovery, new(time.Second)), cmp.Or(t.Settling, new(time.Second))
		l.file.Judge(run, t)
	case l.callers == engine.Outbound:
		// Callers can end their retries, but not the bare ledger's backlog.
		l.file.Judge(run, results.Thresholds{Settling: &l.Day.Watch})
	case l.word == "nothing" && l.Day.Stalls == nil:
		// If the bare ledger recovers by itself, the storm was too mild to prove
		// anything. A stalled dependency is not expected to keep it down.
		last := run.Recovery(len(run.Faults) - 1)
		l.file.Record(run, "recovery", "none: this is the control", last.String(), !last.Back)
	}
	if earned := run.EarnedAttempts(); l.callers == engine.Outbound {
		l.file.Record(run, "attempts for each request", fmt.Sprintf("at most %g, starting balances aside", maxAmplification), fmt.Sprintf("%.2f", earned), earned <= maxAmplification)
	}
}
