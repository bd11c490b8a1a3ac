package main

import (
	"context"
	"fmt"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/loadtest/internal/scenario"
	"github.com/headgate-go/headgate/loadtest/internal/testbed"
	"github.com/headgate-go/headgate/priority"
)

var fleetCommand = test{
	name: "fleet", html: "fleet.html", measure: (*session).fleet, flags: scenario.Fleet,
	defaults: func(s *scenario.Scenario) {
		// The load is easy for two replicas and too much for one.
		s.Day = scenario.Day{Load: 0.7, Calm: 3 * time.Second, Pause: 2 * time.Second, Watch: fleetRecovery + engine.RecoveryHold + time.Second, Work: 2 * time.Millisecond}
	},
	help: `Usage: loadtest fleet [flags]

Starts PostgreSQL, two ledgers, HAProxy and Prometheus on loopback, and offers
0.7 of what the pair can serve. Then one replica is paused, then it is killed,
then the database is paused: once with bare ledgers and once with Headgate. It
takes about 90 seconds, and needs postgresql, haproxy and prometheus installed.

  loadtest fleet
  loadtest fleet -protocol grpc
`,
}

const (
	replicaKilled, databasePaused = "replica killed", "database paused"

	replicaDown = 4 * time.Second
	// fleetRecovery includes the proxy's health checks, which must pass twice.
	fleetRecovery = 3 * time.Second
	// While its peer is away, a survivor must keep these shares of its capacity
	// (or of the load, if that is less) and of the critical requests.
	survivorGoodput, survivorCritical = 0.8, 0.99
)

func (s *session) fleet(ctx context.Context) error {
	if s.Target != nil || s.File != "" {
		return usagef("fleet starts its own deployment and takes no target; see loadtest fleet -h")
	}
	s.file = results.New(results.GameDay, "Game day: the reference deployment over "+protocolNames[s.Plan.Protocol])
	s.file.Describe("Fleet", "HAProxy, two ledgers with GOMAXPROCS=1 and %v of hashing for each call, PostgreSQL", s.Day.Work)
	s.file.Describe("Callers", "%d pods that wait %v for an attempt and retry at once", testbed.Pods, testbed.Timeout)
	s.file.Describe("Requests", "%s", testbed.Mix)
	s.file.Describe("Faults", "a replica is stopped for %v; it is killed, and replaced after %v; the database is stopped for %[1]v", s.Day.Pause, replicaDown)
	err := s.withBed(func(b *testbed.Bed) error { return s.fleetArm(ctx, b, "bare", "ledgers without Headgate", false) })
	if err != nil || s.file.Interrupted {
		return err
	}
	return s.withBed(func(b *testbed.Bed) error { return s.fleetArm(ctx, b, "protected", "Headgate in both ledgers", true) })
}

func (s *session) fleetArm(ctx context.Context, b *testbed.Bed, name, about string, protected bool) error {
	s.notef("Starting PostgreSQL, two %s ledgers, HAProxy and Prometheus", name)
	d, err := b.Deploy(ctx, fmt.Sprintf("-protect=%t", protected))
	if err != nil {
		return err
	}
	survivor, victim := d.Replicas[0], d.Replicas[1]
	s.notef("Watch the survivor at http://%s/status, and Prometheus at http://%s", survivor.Admin, d.Prometheus)
	if s.Rate == 0 {
		if err := s.chooseFleetRate(ctx, d); err != nil {
			return err
		}
	}
	run, err := s.runFaults(ctx, name, b.Traffic(d.Proxy, s.Plan.Protocol), []fault{
		s.hold("replica paused", victim.Pause),
		{replicaKilled, func(ctx context.Context) error {
			if victim.Close(); !sleep(ctx, replicaDown) {
				return nil
			}
			return victim.Start(ctx)
		}},
		s.hold(databasePaused, d.PauseDatabase),
	})
	if err != nil {
		return err
	}
	run.About, run.Control = about, !protected
	if err := s.audit(ctx, b, run); err != nil || run.Interrupted {
		return err
	}
	if judgeFleet(s.file, run); !protected {
		return nil
	}
	got, passed := "no such series", false
	peak, err := d.Query(ctx, fmt.Sprintf("max_over_time(headgate_load_ratio{instance=%q}[5m])", survivor.Admin))
	if len(peak) > 0 {
		got, passed = fmt.Sprintf("%.2f", float64(peak[0].Value)), peak[0].Value > 1
	}
	s.file.Record(run, "survivor's peak load in Prometheus", "above 1", got, passed)
	return err
}

// chooseFleetRate measures what one replica can do, and what the pair can.
func (s *session) chooseFleetRate(ctx context.Context, d *testbed.Deployment) error {
	plan := d.Traffic(d.Replicas[0].Target(s.Plan.Protocol), s.Plan.Protocol)
	plan.Timeout = 5 * time.Second
	if err := s.findCapacity(ctx, plan, capacityWorkers, s.Day.Calm); err != nil {
		return err
	}
	plan.Target = d.Proxy
	pair, err := engine.Capacity(ctx, plan, 2*capacityWorkers, s.Day.Calm)
	s.Rate = s.Day.Load * pair
	s.file.Describe("Pair", "%.0f requests/s through the proxy; the capacity above is one replica's", pair)
	s.file.Describe("Load", "%g of the pair's, %.2f times one replica's: %.0f requests/s, open loop", s.Day.Load, s.Rate/s.file.Capacity, s.Rate)
	return err
}

// judgeFleet records whether the survivor held and the fleet recovered. Of the control
// it asks the opposite: if a bare survivor holds, the test was too mild to prove anything.
func judgeFleet(file *results.File, run *results.Run) {
	for _, f := range run.Faults {
		if f.Name == databasePaused || run.Control && f.Name != replicaKilled {
			continue
		}
		// A paused replica answers the last requests sent to it on waking, which
		// is no credit to the survivor; so goodput counts by time of answer.
		alone := run.Window(f.Start, f.End)
		goodput, critical := alone.Throughput()/min(file.Capacity, alone.Offered()), alone.Requests.Sum(priority.Critical).SuccessRatio()
		want, held := fmt.Sprintf("goodput %.0f%%, critical %.0f%%", 100*survivorGoodput, 100*survivorCritical), goodput >= survivorGoodput && critical >= survivorCritical
		if run.Control {
			want = "less: this is the control"
		}
		file.Record(run, "survivor, "+f.Name, want, fmt.Sprintf("goodput %.0f%%, critical %s", 100*goodput, results.Percent(critical)), held != run.Control)
	}
	if !run.Control {
		file.Judge(run, results.Thresholds{Recovery: new(fleetRecovery), Settling: new(fleetRecovery)})
	}
}
