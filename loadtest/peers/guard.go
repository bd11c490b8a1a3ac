package main

import (
	"context"
	"slices"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	failsafepriority "github.com/failsafe-go/failsafe-go/priority"
	"github.com/go-kratos/aegis/ratelimit"
	"github.com/go-kratos/aegis/ratelimit/bbr"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"
	"github.com/zeromicro/go-zero/core/load"
	"github.com/zeromicro/go-zero/core/logx"
	"github.com/zeromicro/go-zero/core/stat"

	"github.com/headgate-go/headgate/priority"
)

const (
	headgate  = "headgate"
	bare      = "bare"
	semaphore = "semaphore"
)

// guardNames is the order of the tables.
var guardNames = []string{headgate, bare, semaphore, "failsafe", "go-zero", "aegis", "vegas", "vegas-lifo"}

// allGuardNames adds those that contend only in certain scenarios.
var allGuardNames = append(slices.Clone(guardNames), pollingName, vegetaName)

// peer is a guard other than Headgate, whose own middleware is used.
type peer struct {
	// admit returns nil for a refusal, or the function that ends the request.
	admit func(ctx context.Context, level priority.Level) (done func(timedOut bool))
	// cpu returns the peer's CPU figure from 0 to 1, if it keeps one.
	cpu func() float64
}

// peers builds each peer. Only the semaphore is told the workload's best limit.
var peers = map[string]func(bestLimit int) peer{
	semaphore:    semaphorePeer,
	pollingName:  func(int) peer { return pollingPeer() },
	"failsafe":   func(int) peer { return failsafePeer() },
	"go-zero":    func(int) peer { return goZeroPeer() },
	"aegis":      func(int) peer { return aegisPeer() },
	"vegas":      func(int) peer { return listenerPeer(newVegas()) },
	"vegas-lifo": func(int) peer { return listenerPeer(newVegasLIFO()) },
}

// cpuWatchers describes the peers that shed by a smoothed CPU figure.
var cpuWatchers = map[string]struct {
	trigger float64       // the figure at which it sheds
	warmUp  time.Duration // about how long a full CPU takes to bring it there
}{"go-zero": {0.9, 12 * time.Second}, "aegis": {0.8, 16 * time.Second}}

// quietPeers stops go-zero from logging each refusal, and its statistics each minute.
func quietPeers() {
	logx.Disable()
	stat.SetReporter(nil)
}

func semaphorePeer(size int) peer {
	slots := make(chan struct{}, size)
	done := func(bool) { <-slots }
	return peer{admit: func(context.Context, priority.Level) func(bool) {
		select {
		case slots <- struct{}{}:
			return done
		default:
			return nil
		}
	}}
}

func newFailsafe(ctx context.Context) adaptivelimiter.PriorityLimiter[struct{}] {
	prioritizer := adaptivelimiter.NewPrioritizer()
	l := adaptivelimiter.NewBuilder[struct{}]().BuildPrioritized(prioritizer)
	prioritizer.ScheduleCalibrations(ctx, 100*ms)
	return l
}

func failsafePeer() peer {
	l := newFailsafe(context.Background())
	levels := [priority.Count]failsafepriority.Priority{failsafepriority.Low, failsafepriority.Medium, failsafepriority.High, failsafepriority.VeryHigh}
	return peer{admit: func(ctx context.Context, level priority.Level) func(bool) {
		permit, err := l.AcquirePermitWithPriority(ctx, levels[level.Index()])
		if err != nil {
			return nil
		}
		return either(permit.Record, permit.Drop)
	}}
}

func goZeroPeer() peer {
	shedder := load.NewAdaptiveShedder()
	return peer{
		cpu: func() float64 { return float64(stat.CpuUsage()) / 1000 },
		admit: func(context.Context, priority.Level) func(bool) {
			promise, err := shedder.Allow()
			if err != nil {
				return nil
			}
			return either(promise.Pass, promise.Fail)
		},
	}
}

func aegisPeer() peer {
	l := bbr.NewLimiter()
	return peer{
		cpu: func() float64 { return float64(l.Stat().CPU) / 1000 },
		admit: func(ctx context.Context, _ priority.Level) func(bool) {
			done, err := l.Allow()
			if err != nil {
				return nil
			}
			return func(bool) { done(ratelimit.DoneInfo{Err: ctx.Err()}) }
		},
	}
}

func newVegas() core.Limiter {
	// The limiter replaces the strategy's limit with its own first estimate.
	l, err := limiter.NewDefaultLimiterWithDefaults("peers", strategy.NewSimpleStrategy(20), limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance)
	if err != nil {
		panic(err) // it checks only its own constants
	}
	return l
}

func newVegasLIFO() core.Limiter {
	return limiter.NewQueueBlockingLimiterFromConfig(newVegas(), limiter.QueueLimiterConfig{BacklogEvictDoneCtx: true})
}

func listenerPeer(l core.Limiter) peer {
	return peer{admit: func(ctx context.Context, _ priority.Level) func(bool) {
		listener, ok := l.Acquire(ctx)
		if !ok {
			return nil
		}
		return either(listener.OnSuccess, listener.OnDropped)
	}}
}

func either(inTime, tooLate func()) func(bool) {
	return func(timedOut bool) {
		if timedOut {
			tooLate()
		} else {
			inTime()
		}
	}
}
