package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

// bench is what the trials of one invocation share.
type bench struct {
	*options
	log io.Writer
	// Servers get the first CPUs, and the load the last.
	cpus        []int
	roundsPerMs int
	capacities  map[capacityKey]float64
}

type capacityKey struct {
	conditions
	protocol engine.Protocol
}

func (b *bench) prepare() (err error) {
	if b.cpus, err = allowedCPUs(); err != nil {
		return err
	}
	if len(b.cpus) < 2 {
		fmt.Fprintln(b.log, "peers: the server and the load share the only CPU, so the figures mean little")
	}
	b.roundsPerMs = calibrate()
	b.capacities = make(map[capacityKey]float64)
	// For vegeta as for the engine, collections would be most of the lag.
	debug.SetGCPercent(400)
	return pinSelf(b.cpus[len(b.cpus)-1])
}

// trial is one run of a scenario on one guard.
type trial struct {
	*bench
	scenario *scenario
	protocol engine.Protocol
	guard    string
	repeat   int
	note     string
}

// invalid is a failure of the load generator. It does not end the run.
type invalid struct{ error }

func (t *trial) String() string {
	return fmt.Sprintf("%s, %s, %s #%d", t.scenario.id(), t.protocol, t.guard, t.repeat)
}

func (t *trial) workload() workload { return workloads[t.scenario.Workload] }

func (t *trial) warmUp() time.Duration {
	if !t.workload().cpuBound {
		return 0
	}
	return cpuWatchers[t.guard].warmUp
}

func (t *trial) stretched(d time.Duration) time.Duration {
	return max(time.Duration(float64(d)*t.stretch).Round(engine.BucketWidth), 2*engine.BucketWidth)
}

var unsafeInName = regexp.MustCompile(`[^a-zA-Z0-9.]+`)

// The CPU figures that a peer which keeps one is warmed up to. Before an overload
// it is taken to its trigger, so that it is ready from the first instant.
const (
	coldCPU = 0.0
	calmCPU = calmLoad
)

func (t *trial) spec(warmUp float64) serverSpec {
	spec := serverSpec{
		conditions: t.scenario.conditions,
		Guard:      t.guard,
		Protocol:   t.protocol,
		Limit:      t.limit,
		Sample:     t.verbose > 0,
	}
	if t.warmUp() > 0 {
		spec.WarmUp = warmUp
	}
	if t.profiles != "" {
		spec.Profile = filepath.Join(t.profiles, unsafeInName.ReplaceAllString(t.String(), "-")+".pprof")
	}
	return spec
}

// payload is a protobuf message, and as good a body as any for HTTP.
var payload, _ = proto.Marshal(wrapperspb.Bytes(bytes.Repeat([]byte("x"), 64)))

func request(path string, level priority.Level, weight float64) engine.Request {
	r := engine.Request{Path: path, Priority: level, Weight: weight, Body: payload, Encoded: true}
	if path == streamPath {
		r.Stream, r.Header = true, http.Header{"Accept": {eventStream}}
	}
	return r
}

func (t *trial) plan(server *process) engine.Plan {
	path := workPath
	if t.workload().stream != nil {
		path = streamPath
	}
	plan := engine.Plan{
		Target:      "http://" + server.Address,
		Protocol:    t.protocol,
		Pods:        cmp.Or(t.pods, t.scenario.pods, 100),
		Timeout:     t.workload().wait,
		Seed:        uint64(t.repeat),
		Requests:    []engine.Request{request(path, priority.Critical, 1), request(path, priority.Normal, 6), request(path, priority.Low, 3)},
		HideTimeout: t.workload().noDeadline,
	}
	switch {
	case server.spec.Streams:
		plan.Requests = []engine.Request{request(workPath, priority.Critical, 1), request(streamPath, priority.Normal, 3)}
	case server.spec.Groups:
		// With the lowest priority, only its own group can protect the calm pool.
		plan.Requests = []engine.Request{request(workPath, priority.Critical, 0.6), request(workPath, priority.Normal, 5.4), request(sidePath, priority.Low, 1)}
	}
	if certificate, err := x509.ParseCertificate(server.Certificate); err == nil {
		plan.Target, plan.TLS = "https://"+server.Address, &tls.Config{RootCAs: x509.NewCertPool()}
		plan.TLS.RootCAs.AddCert(certificate)
	}
	return plan
}

const capacitySpell = 1600 * ms

func (t *trial) capacityKey(slowdown int) capacityKey {
	key := capacityKey{t.scenario.conditions, t.protocol}
	key.Slowdown, key.Spin, key.Groups = slowdown, false, false
	return key
}

// capacity returns what the bare server finishes in a second under the
// scenario's conditions, with its dependency so many times slower.
func (t *trial) capacity(ctx context.Context, slowdown int) (float64, error) {
	key := t.capacityKey(slowdown)
	if known := cmp.Or(t.workload().nominal, t.capacities[key]); known > 0 {
		return known, nil
	}
	server, err := t.start(ctx, serverSpec{conditions: key.conditions, Guard: bare, Protocol: t.protocol})
	if err != nil {
		return 0, err
	}
	defer server.stop()
	plan := t.plan(server)
	plan.Pods, plan.Timeout = 0, 5*time.Second
	spell := max(capacitySpell, t.stretched(capacitySpell))
	if key.Streams || t.workload().slow || slowdown > 0 {
		spell *= 2 // few requests finish in a second
	}
	capacity, err := engine.Capacity(ctx, plan, t.workload().workers, spell)
	if err != nil {
		return 0, fmt.Errorf("measuring the capacity: %w", err)
	}
	t.capacities[key] = capacity
	return capacity, nil
}

// against offers load to a fresh server.
func (t *trial) against(ctx context.Context, warmUp float64, offer func(*process, engine.Plan) (*engine.Result, error)) (*engine.Result, error) {
	server, err := t.start(ctx, t.spec(warmUp))
	if err != nil {
		return nil, err
	}
	runtime.GC() // the last trial's garbage
	result, err := offer(server, t.plan(server))
	server.stop()
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return nil, err
	}
	if t.verbose > 0 {
		printTimeline(t.log, result, server.samples, t.verbose)
	}
	if len(result.Invalid) > 0 {
		return nil, invalid{errors.New(result.Invalid[0].Cause)}
	}
	return result, nil
}

// measure runs the trial. An error ends the invocation.
func (t *trial) measure(ctx context.Context) (record, error) {
	r := record{Version: formatVersion, Time: time.Now(), Scenario: t.scenario.id(), Protocol: t.protocol, Guard: t.guard}
	measured, err := t.scenario.course.run(ctx, t)
	_, isInvalid := errors.AsType[invalid](err)
	_, isUnfit := errors.AsType[unfit](err)
	switch {
	case isInvalid || isUnfit:
		r.Note = "left out: " + err.Error()
		return r, nil
	case err != nil:
		return r, fmt.Errorf("%v: %w", t, err)
	}
	measured.derive()
	r.Capacity, r.Note, r.Figures = t.capacities[t.capacityKey(0)], t.note, make(figures)
	for _, f := range t.scenario.figures {
		r.Figures[f] = measured[f]
	}
	return r, nil
}
