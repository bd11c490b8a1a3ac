package sim

import (
	"fmt"
	"math"
	"slices"

	"github.com/headgate-go/headgate/priority"
)

// Verdict says how a guard did on one service.
type Verdict struct {
	// Miss is the first thing that it lacks, or empty.
	Miss string
	// Lost is the share of requests lost beyond what the bare server loses.
	Lost float64
}

// Judge sets a run of the service beside one of the bare server. A healthy
// service must be unharmed, and an overloaded one protected.
func (d Draw) Judge(got, bare Result) (v Verdict) {
	miss := func(missed bool, format string, figure float64) {
		if missed && v.Miss == "" {
			v.Miss = fmt.Sprintf(format, figure)
		}
	}
	event := got.Since(d.EventAt)
	if !slices.Contains(Overloaded, d.Family) {
		bare = bare.Since(d.EventAt)
		v.Lost = bare.Completed() - event.Completed()
		miss(v.Lost > (1-bare.Completed())*d.allowedLoss()+0.001, "lost %.1f%% more than bare", 100*v.Lost)
		ratio := float64(event.P99()) / float64(bare.P99())
		miss(ratio > d.allowedDelay(), "p99 is %.1f times bare's", ratio)
		return v
	}
	if d.Family == "storm" {
		failed := 1 - got.Since(d.StallAt+d.StallFor+d.timeout).Level(priority.Normal).where(func(a Attempt) bool { return !a.Retry }).Success()
		miss(failed > 0, "%.1f%% still fail a timeout after the stall", 100*failed)
		return v
	}
	onBackend := got.where(func(a Attempt) bool { return !d.Flows[a.Flow].Aside })
	goodput, critical := onBackend.Useful(d.EventAt, d.Duration)/float64(d.Workers), event.Level(priority.Critical).Success()
	miss(goodput < 0.9, "goodput %.0f%%", 100*goodput)
	miss(critical < 0.99, "critical %.1f%%", 100*critical)
	// Three turns of the dearest route, and the wait for a worker to come free.
	settled, fair := got.Since((d.EventAt+d.Duration)/2), scale(d.dearest(), d.slowdown*(3+d.shape.longest/float64(d.Workers)))
	delay := float64(settled.Level(priority.Critical).Delay()) / float64(fair)
	miss(delay > 1, "critical requests wait %.1f times too long", delay)
	aside := event.where(func(a Attempt) bool { return d.Flows[a.Flow].Aside }).Success()
	miss(d.Family == "bystander" && aside < 0.999, "other routes %.1f%%", 100*aside)
	cheap := settled.Flow(0).Level(priority.Normal).Success()
	miss(d.floods() && cheap < 0.99, "cheap route %.1f%%", 100*cheap)
	return v
}

// allowedDelay bounds a healthy service's p99 over the bare server's. Work that
// becomes slower just as traffic grows looks like an overload until several higher
// limits have been tried. A request that waits out an outage is slow, and the bare
// server loses it.
func (d Draw) allowedDelay() float64 {
	switch d.Family {
	case "steady":
		return 1.1
	case "slower-and-busier", "slower-then-bursts":
		return 4
	case "outage", "impatient":
		return math.Inf(1)
	}
	return 2
}

// allowedLoss is the part of the bare server's losses that a guard may add to them.
// It is less where they are no sign that the bare server is close to collapse.
func (d Draw) allowedLoss() float64 {
	switch {
	case d.Family == "hung-shard":
		return 0
	case slices.Contains(Roomy, d.Family):
		return 0.1
	}
	return 0.5
}
