package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

// course is the load and the faults of a scenario, and how figures are read off them.
type course interface {
	run(ctx context.Context, t *trial) (figures, error)
	// estimate is about how long run takes.
	estimate(t *trial) time.Duration
}

const (
	calmLoad = 0.7
	leadIn   = time.Second
	// overloadLength lets a guard settle in the first half.
	overloadLength = 8 * time.Second
)

// overload holds a load, by default after a calm spell.
type overload struct {
	load   float64
	length time.Duration
	// cold leaves out the calm spell, and a peer's warm-up.
	cold bool
	// skip is added before the part that is measured.
	skip time.Duration
	// slowdown multiplies the dependency's time when the calm spell ends.
	slowdown int
	vegeta   bool
}

// window returns the part that is measured.
func (o overload) window(t *trial) (from, to time.Duration) {
	from = o.skip
	if !o.cold {
		from += leadIn
	}
	return from, from + t.stretched(o.length)
}

func (o overload) estimate(t *trial) time.Duration {
	_, to := o.window(t)
	if o.cold {
		return to
	}
	return to + t.warmUp()
}

func (o overload) run(ctx context.Context, t *trial) (figures, error) {
	capacity, err := t.capacity(ctx, 0)
	if err != nil {
		return nil, err
	}
	from, to := o.window(t)
	stages, warmUp := []engine.Stage{{Duration: to, Rate: o.load * capacity}}, coldCPU
	if !o.cold {
		warmUp = cpuWatchers[t.guard].trigger
		stages = []engine.Stage{{Duration: leadIn, Rate: calmLoad * capacity}, {Duration: to - leadIn, Rate: o.load * capacity}}
	}
	if o.slowdown > 0 {
		stages[0].Rate = stages[1].Rate
		if capacity, err = t.capacity(ctx, o.slowdown); err != nil {
			return nil, err
		}
	}

	result, err := t.against(ctx, warmUp, func(server *process, plan engine.Plan) (*engine.Result, error) {
		plan.Stages = stages
		if o.vegeta {
			return attack(ctx, plan)
		}
		if o.slowdown > 0 {
			plan.OnStart = func(time.Time) { time.AfterFunc(leadIn, func() { server.slowDown(o.slowdown) }) }
		}
		return engine.Run(ctx, plan)
	})
	if err != nil {
		return nil, err
	}

	whole, settled := result.Window(from, to), result.Window((from+to)/2, to)
	answered := result.Window(from+t.workload().latency, to).Throughput()
	if t.scenario.Groups {
		answered -= float64(whole.Requests[priority.Low].Count(engine.OK)) / whole.Duration.Seconds()
	}
	measured := figures{
		goodput:         100 * answered / capacity,
		success:         succeeded(whole),
		critical:        succeeded(whole, priority.Critical),
		aboveLow:        succeeded(whole, priority.Normal, priority.Critical),
		calmSuccess:     succeeded(whole, priority.Low),
		refused:         float64(whole.Requests.Sum().Count(engine.Refused)),
		p99:             percentile(whole, 99),
		settledCritical: succeeded(settled, priority.Critical),
		settledP99:      percentile(settled, 99),
		slowdown:        never,
	}
	if unloaded := percentile(result.Window(0, leadIn), 50); max(unloaded, measured[settledP99]) < never {
		measured[slowdown] = measured[settledP99] / unloaded
	}
	return measured, nil
}

func succeeded(s engine.Summary, levels ...priority.Level) float64 {
	return 100 * s.Requests.Sum(levels...).SuccessRatio()
}

// percentile is of the successes, in milliseconds.
func percentile(s engine.Summary, p float64) float64 {
	if s.SuccessLatency.Count() == 0 {
		return never
	}
	return float64(s.SuccessLatency.Percentile(p)) / float64(ms)
}

// healthy offers 0.7 of the capacity, then 0.85.
type healthy struct{}

const healthySpell = 2500 * ms

func (healthy) estimate(t *trial) time.Duration { return 2*t.stretched(healthySpell) + t.warmUp() }

func (healthy) run(ctx context.Context, t *trial) (figures, error) {
	capacity, err := t.capacity(ctx, 0)
	if err != nil {
		return nil, err
	}
	spell := t.stretched(healthySpell)
	result, err := t.against(ctx, calmCPU, func(_ *process, plan engine.Plan) (*engine.Result, error) {
		// So near the capacity p99 follows the bursts, so all get the same ones.
		plan.Seed = 1
		plan.Stages = []engine.Stage{{Duration: spell, Rate: calmLoad * capacity}, {Duration: spell, Rate: 0.85 * capacity}}
		return engine.Run(ctx, plan)
	})
	if err != nil {
		return nil, err
	}
	calm, busy := result.Window(0, spell), result.Window(spell, 2*spell)
	return figures{
		refused:      float64(calm.Requests.Sum().Count(engine.Refused)),
		p99:          percentile(calm, 99),
		busyAboveLow: succeeded(busy, priority.Normal, priority.Critical),
		busyP99:      percentile(busy, 99),
	}, nil
}

// storm pauses the server, or cuts its CPU, under callers that retry at once.
type storm struct {
	load    float64
	length  time.Duration // of the fault
	retries int
	// cut is the share of its CPU quota that the server loses, in place of a pause.
	cut float64
}

// watch is how long after the pause an unhealthy server is given up on.
func (storm) watch(t *trial) time.Duration {
	if t.workload().cpuBound {
		return t.stretched(15 * time.Second) // a peer's smoothed CPU figure moves slowly
	}
	return t.stretched(3 * time.Second)
}

func (s storm) estimate(t *trial) time.Duration { return t.warmUp() + leadIn + s.length + s.watch(t) }

func (s storm) run(ctx context.Context, t *trial) (figures, error) {
	capacity, err := t.capacity(ctx, 0)
	if err != nil {
		return nil, err
	}
	resumed := leadIn + s.length
	giveUp := resumed + s.watch(t)
	result, err := t.against(ctx, calmCPU, func(server *process, plan engine.Plan) (*engine.Result, error) {
		ctx, decided := context.WithCancel(ctx)
		defer decided()
		plan.Callers, plan.Retries = engine.Immediate, s.retries
		begin, end, faults := server.pause, server.resume, make(chan error, 2)
		if s.cut > 0 {
			// Above the CPU threshold, low priority is refused even in health.
			plan.Requests = slices.DeleteFunc(plan.Requests, func(r engine.Request) bool { return r.Priority == priority.Low })
			begin = func() { faults <- server.spec.Cgroup.setLimit(quotaText(1 - s.cut)) }
			end = func() { faults <- server.spec.Cgroup.setLimit(quotaText(1)) }
		}
		plan.Stages = []engine.Stage{{Duration: giveUp + engine.RecoveryHold, Rate: s.load * capacity}}
		plan.OnStart = func(time.Time) {
			time.AfterFunc(leadIn, begin)
			time.AfterFunc(resumed, end)
		}
		var healthyFor time.Duration
		plan.OnBucket = func(i int, b engine.Bucket) {
			at := time.Duration(i) * engine.BucketWidth
			if healthyFor += engine.BucketWidth; at < resumed || !b.Healthy() {
				healthyFor = 0
			}
			if healthyFor >= engine.RecoveryHold || healthyFor == 0 && at >= giveUp-engine.BucketWidth {
				decided()
			}
		}
		result, err := engine.Run(ctx, plan)
		for len(faults) > 0 {
			err = errors.Join(err, <-faults)
		}
		return result, err
	})
	if err != nil {
		return nil, err
	}
	if took, recovered := result.Recovery(resumed); recovered {
		return figures{recovery: took.Seconds()}, nil
	}
	return figures{recovery: never}, nil
}

// closedLoop measures what a guard costs a server that is not overloaded.
type closedLoop struct{}

func (closedLoop) estimate(t *trial) time.Duration { return t.stretched(2 * time.Second) }

func (c closedLoop) run(ctx context.Context, t *trial) (figures, error) {
	server, err := t.start(ctx, t.spec(coldCPU))
	if err != nil {
		return nil, err
	}
	defer server.stop()
	plan := t.plan(server)
	// A closed loop keeps the CPU full, and a refusal of low priority would
	// pass for a cost of the guard.
	plan.Requests = []engine.Request{request(workPath, priority.Normal, 1)}
	rate, err := engine.Capacity(ctx, plan, t.workload().workers, c.estimate(t))
	return figures{throughput: rate}, err
}

// survival raises the overload, on a fresh server each time, until less than
// half of the capacity is left as goodput.
type survival struct{}

var survivalStep = overload{length: overloadLength}

func (survival) estimate(t *trial) time.Duration {
	if t.guard == headgate {
		return 5 * survivalStep.estimate(t)
	}
	return survivalStep.estimate(t)
}

func (survival) run(ctx context.Context, t *trial) (figures, error) {
	measured := figures{survived: 1}
	step := survivalStep
	for _, step.load = range []float64{3, 6, 9, 12, 16, 20, 25, 32, 40, 50, 64} {
		got, err := step.run(ctx, t)
		if _, ownFault := errors.AsType[invalid](err); ownFault && measured[survived] > 1 {
			t.note = "a lower bound: the generator could not offer more"
			break
		}
		if err != nil {
			return nil, err
		}
		if got[goodput] < 50 {
			break
		}
		measured[survived] = step.load
	}
	return measured, nil
}
