package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	vegeta "github.com/tsenart/vegeta/v12/lib"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

const vegetaName = "vegeta"

// stagePacer spaces vegeta's requests evenly within each stage.
type stagePacer []engine.Stage

// due returns when a request is due, or false if it is past the last stage.
func (p stagePacer) due(sequence uint64) (at time.Duration, ok bool) {
	left := float64(sequence)
	for _, s := range p {
		if left < s.Rate*s.Duration.Seconds() {
			return at + time.Duration(left/s.Rate*float64(time.Second)), true
		}
		left, at = left-s.Rate*s.Duration.Seconds(), at+s.Duration
	}
	return at, false
}

func (p stagePacer) Pace(elapsed time.Duration, sent uint64) (wait time.Duration, stop bool) {
	at, ok := p.due(sent)
	return at - elapsed, !ok
}

func (p stagePacer) Rate(time.Duration) float64 { return p[len(p)-1].Rate }

// attack is engine.Run by way of vegeta, with its own client, clock and
// latencies. The engine only adds up the result. Vegeta is held to the engine's
// rule: no more than 1% of the requests may start over 50 ms late.
func attack(ctx context.Context, plan engine.Plan) (*engine.Result, error) {
	pacer := stagePacer(plan.Stages)
	duration, _ := pacer.due(math.MaxUint64)
	result := &engine.Result{Duration: duration, Timeline: make([]engine.Bucket, duration/engine.BucketWidth)}
	targeter, levels := vegetaTargets(plan)
	attacker := vegeta.NewAttacker(vegeta.Timeout(plan.Timeout), vegeta.Proxy(nil))
	defer context.AfterFunc(ctx, func() { attacker.Stop() })()

	var sent, late int
	result.Start = time.Now()
	for hit := range attacker.Attack(targeter, pacer, duration+time.Second, "") {
		due, _ := pacer.due(hit.Seq)
		if sent++; hit.Timestamp.Sub(result.Start)-due > 50*ms {
			late++
		}
		b := &result.Timeline[min(int(due/engine.BucketWidth), len(result.Timeline)-1)]
		outcome := engine.Failed
		switch hit.Code {
		case http.StatusOK:
			outcome = engine.OK
			b.SuccessLatency = append(b.SuccessLatency, [2]int64{hit.Latency.Microseconds(), 1})
			if i := int(hit.End().Sub(result.Start) / engine.BucketWidth); i < len(result.Timeline) {
				result.Timeline[i].Answered++
			}
		case http.StatusServiceUnavailable:
			outcome = engine.Refused
		}
		if b.Requests == nil {
			b.Requests = engine.Table{priority.Low: {}, priority.Normal: {}, priority.Critical: {}}
		}
		b.Requests[levels[hit.URL]][engine.Outcome(outcome)]++
	}
	if _, unsent := pacer.due(uint64(sent)); unsent || late*100 > sent {
		result.Invalid = []engine.Problem{{Cause: fmt.Sprintf("vegeta fell behind: %d of %d requests were late", late, sent), Remedy: "free its CPU"}}
	}
	return result, nil
}

// vegetaTargets returns the plan's mix. A result names only its URL, so each
// priority gets its own.
func vegetaTargets(plan engine.Plan) (vegeta.Targeter, map[string]priority.Level) {
	levels := make(map[string]priority.Level)
	var deck []vegeta.Target
	for _, r := range plan.Requests {
		url := plan.Target + r.Path + "?" + r.Priority.String()
		levels[url] = r.Priority
		for range 100 * int(r.Weight) {
			deck = append(deck, vegeta.Target{Method: http.MethodPost, URL: url, Body: r.Body, Header: http.Header{
				wire.Priority: {r.Priority.String()},
				wire.Timeout:  {strconv.FormatInt(plan.Timeout.Milliseconds(), 10)},
			}})
		}
	}
	rand.New(rand.NewPCG(plan.Seed, 0)).Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return vegeta.NewStaticTargeter(deck...), levels
}

type generator func(context.Context, engine.Plan) (*engine.Result, error)

// schedule finds the rate at which a load generator falls behind on one CPU,
// against a bare server that collapses under it. The contenders are generators.
type schedule struct{}

const (
	scheduleSpell   = 3 * time.Second
	firstRate       = 4000
	narrowingRounds = 3
)

func (schedule) estimate(t *trial) time.Duration {
	return (3 + narrowingRounds) * (t.stretched(scheduleSpell) + time.Second)
}

func (schedule) run(ctx context.Context, t *trial) (figures, error) {
	generate := generator(engine.Run)
	if t.guard == vegetaName {
		generate = attack
	}
	target := *t
	target.guard = bare

	holds, falls := 0.0, 0.0
	for rate, rounds := float64(firstRate), 0; rounds <= narrowingRounds; {
		_, err := target.against(ctx, coldCPU, func(_ *process, plan engine.Plan) (*engine.Result, error) {
			plan.Stages, plan.Even = []engine.Stage{{Duration: t.stretched(scheduleSpell), Rate: rate}}, true
			return generate(ctx, plan)
		})
		_, behind := errors.AsType[invalid](err)
		switch {
		case behind:
			falls = rate
		case err != nil:
			return nil, err
		default:
			holds = rate
		}
		if rate *= 2; falls > 0 {
			rate = (holds + falls) / 2
			rounds++
		}
	}
	return figures{holdsAt: holds, fallsAt: falls}, nil
}
