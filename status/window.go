package status

import (
	"time"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/series"
	"github.com/headgate-go/headgate/outbound"
)

// windowSamples is how many samples the tables and the findings on failures look
// back. One second is too few requests to tell a failure rate from chance.
const windowSamples = 10

// A window is what happened between two snapshots.
type window struct {
	seconds      float64
	admitted     uint64
	finished     outcomes
	piledUp      int // the rise in requests in flight
	routes       []series.Activity
	normal       normalLatencies
	dependencies []dependencyWindow
}

type outcomes [admission.OutcomeCount]uint64

// unsuccessful counts the requests that failed or timed out.
func (o outcomes) unsuccessful() uint64 { return o[admission.Failed] + o[admission.Abandoned] }

func (o outcomes) total() uint64 {
	return o[admission.Succeeded] + o[admission.Declined] + o.unsuccessful()
}

type dependencyWindow struct {
	name string
	now  outbound.Stats

	calls, retries, hedges, degraded uint64
	// failed leaves out the calls whose own caller left.
	failed    uint64
	canceled  uint64
	commonest outbound.Reason
}

func newWindow(before, now *snapshot, normal normalLatencies) window {
	w := window{
		seconds: now.at.Sub(before.at).Seconds(),
		normal:  normal,
		piledUp: now.InFlight - before.InFlight,
		routes:  series.Rank(before.Routes, now.Routes),
	}
	for level := range now.Admitted {
		w.admitted += series.Increase(before.Admitted[level], now.Admitted[level])
		for outcome := range w.finished {
			w.finished[outcome] += series.Increase(before.Finished[level][outcome], now.Finished[level][outcome])
		}
	}
	for i, d := range now.dependencies {
		w.dependencies = append(w.dependencies, newDependencyWindow(before.dependencies[i], d))
	}
	return w
}

func newDependencyWindow(before, now dependencySnapshot) dependencyWindow {
	d := dependencyWindow{
		name:     now.name,
		now:      now.Stats,
		calls:    series.Increase(before.Calls, now.Calls),
		retries:  series.Increase(before.Retries, now.Retries),
		hedges:   series.Increase(before.Hedges, now.Hedges),
		degraded: series.Increase(before.Degraded, now.Degraded),
	}
	var most uint64
	for reason := range outbound.Reason(outbound.ReasonCount) {
		n := series.Increase(before.Failures[reason], now.Failures[reason])
		if reason == outbound.ReasonCanceled {
			d.canceled = n
			continue
		}
		if d.failed += n; n > most {
			most, d.commonest = n, reason
		}
	}
	return d
}

// rate turns a count in the window into one for each second.
func (w *window) rate(n uint64) float64 {
	if w.seconds <= 0 {
		return 0
	}
	return float64(n) / w.seconds
}

// share is part over whole, kept from 0 to 1: a call may begin before the window
// and fail inside it.
func share(part, whole uint64) float64 { return float64(part) / float64(max(part, whole, 1)) }

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
