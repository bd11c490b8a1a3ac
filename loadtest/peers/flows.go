package main

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

// flows offers several kinds of request at once, each from callers of its own and
// at a fixed rate, after a calm spell.
type flows struct {
	length time.Duration
	// burst spaces the requests evenly, and keeps the length whatever the stretch.
	burst bool
	of    []flow
}

// flow is one kind of request.
type flow struct {
	path  string
	level priority.Level
	// The rate is in requests a second, or else a multiple of the capacity.
	rate, load float64
	// calm is the share of that rate which is offered in the calm spell.
	calm float64
	// reconnects opens a connection for each request.
	reconnects bool
	// protocol and pods replace the trial's.
	protocol engine.Protocol
	pods     int
	// success and served name the figures for the share of the flow that succeeds,
	// and for its successes in a second.
	success, served figure
}

func (f flows) end(t *trial) time.Duration {
	if f.burst {
		return leadIn + f.length
	}
	return leadIn + t.stretched(f.length)
}

func (f flows) estimate(t *trial) time.Duration { return f.end(t) + t.warmUp() }

func (f flows) run(ctx context.Context, t *trial) (figures, error) {
	var capacity float64
	if f.of[0].load > 0 {
		var err error
		if capacity, err = t.capacity(ctx, 0); err != nil {
			return nil, err
		}
	}
	end, results := f.end(t), make([]*engine.Result, len(f.of))
	measured := figures{alive: 100}
	all, err := t.against(ctx, calmCPU, func(server *process, plan engine.Plan) (*engine.Result, error) {
		var group errgroup.Group
		for i, flow := range f.of {
			plan, rate := plan, cmp.Or(flow.rate, flow.load*capacity)
			plan.Requests, plan.Seed, plan.Even = []engine.Request{flow.request()}, plan.Seed*uint64(len(f.of))+uint64(i), f.burst
			plan.Protocol, plan.Pods = cmp.Or(flow.protocol, plan.Protocol), cmp.Or(flow.pods, plan.Pods)
			plan.Stages = []engine.Stage{{Duration: leadIn, Rate: flow.calm * rate}, {Duration: end - leadIn, Rate: rate}}
			group.Go(func() (err error) {
				results[i], err = engine.Run(ctx, plan)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		if server.ended() {
			measured[alive] = 0
		}
		return combine(results), nil
	})
	if err != nil {
		return nil, err
	}

	whole := all.Window(leadIn, end)
	measured[success], measured[p99] = succeeded(whole), percentile(whole, 99)
	measured[settledSuccess] = succeeded(all.Window((leadIn+end)/2, end))
	for i, flow := range f.of {
		own := results[i].Window(leadIn, end)
		measured[flow.success], measured[flow.served] = succeeded(own), own.Throughput()
		if flow.load > 0 {
			measured[goodput] += 100 * own.Throughput() / capacity
		} else {
			measured[goodput] += 100 * own.Throughput() * t.workload().sideCPU.Seconds()
		}
	}
	return measured, nil
}

func (f flow) request() engine.Request {
	r := request(f.path, f.level, 1)
	if f.reconnects {
		r.Header = http.Header{"Connection": {"close"}}
	}
	return r
}

// combine adds up runs that were made side by side.
func combine(results []*engine.Result) *engine.Result {
	all := &engine.Result{Start: results[0].Start, Duration: results[0].Duration}
	for _, r := range results {
		all.Invalid = append(all.Invalid, r.Invalid...)
	}
	for i := range results[0].Timeline {
		var sum engine.Result
		for _, r := range results {
			if i < len(r.Timeline) {
				sum.Timeline, sum.Duration = append(sum.Timeline, r.Timeline[i]), sum.Duration+engine.BucketWidth
			}
		}
		all.Timeline = append(all.Timeline, sum.Total().Bucket)
	}
	return all
}
