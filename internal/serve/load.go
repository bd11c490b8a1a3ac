package serve

import (
	"encoding/binary"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/admission"
)

const (
	// LoadHeader carries an ORCA load report over HTTP, and LoadTrailer over gRPC.
	LoadHeader  = "Endpoint-Load-Metrics"
	LoadTrailer = "endpoint-load-metrics-bin"

	loadRefreshEvery = 200 * time.Millisecond
	// rateMemory matches the smoothing of Stats.Load. A balancer divides the rate
	// by the load, and would oscillate if one of them moved sooner.
	rateMemory = 2 * time.Second
	// minUtilization keeps an idle server's report valid: balancers ignore a zero.
	minUtilization = 0.001
)

// LoadReport is an ORCA load report, ready to send. It must not be changed.
type LoadReport struct {
	// Text is the value of [LoadHeader], and Binary that of [LoadTrailer].
	Text, Binary []string
}

// LoadReporter keeps a recent load report of a controller. It has a goroutine
// only while it refreshes the report.
type LoadReporter struct {
	ctrl       *admission.Controller
	report     atomic.Pointer[datedReport]
	refreshing atomic.Bool
}

// datedReport is a report, with what the next one is computed from.
type datedReport struct {
	LoadReport
	at            time.Time
	totals, rates requestCounts
}

type requestCounts struct{ all, firstAttempts, errors float64 }

// NewLoadReporter returns a reporter, which needs no closing.
func NewLoadReporter(ctrl *admission.Controller) *LoadReporter {
	r := &LoadReporter{ctrl: ctrl}
	r.report.Store(nextReport(nil, new(ctrl.Stats()), time.Now()))
	return r
}

// Report returns the latest report without waiting, and has it refreshed if it is old.
func (r *LoadReporter) Report() *LoadReport {
	last := r.report.Load()
	if time.Since(last.at) >= loadRefreshEvery && !r.refreshing.Swap(true) {
		go func() {
			defer r.refreshing.Store(false)
			r.report.Store(nextReport(r.report.Load(), new(r.ctrl.Stats()), time.Now()))
		}()
	}
	return &last.LoadReport
}

func nextReport(last *datedReport, s *admission.Stats, now time.Time) *datedReport {
	next := &datedReport{at: now, totals: countRequests(s)}
	if last != nil {
		seconds := max(now.Sub(last.at), time.Millisecond).Seconds()
		weight := 1 - math.Exp(-seconds/rateMemory.Seconds())
		smooth := func(rate, added float64) float64 { return rate + weight*(max(added, 0)/seconds-rate) }
		next.rates = requestCounts{
			all:           smooth(last.rates.all, next.totals.all-last.totals.all),
			firstAttempts: smooth(last.rates.firstAttempts, next.totals.firstAttempts-last.totals.firstAttempts),
			errors:        smooth(last.rates.errors, next.totals.errors-last.totals.errors),
		}
	}
	// Balancers weigh a server as rps / (utilization + eps/rps). Stats.Load leaves
	// out retries, so rps does too, and their quotient is the capacity.
	utilization, rps, eps := max(s.Load, minUtilization), next.rates.firstAttempts, 0.0
	if next.rates.all > 0 {
		eps = rps * min(next.rates.errors/next.rates.all, 1)
	}
	next.Text = []string{fmt.Sprintf("TEXT application_utilization=%.4f, rps_fractional=%.3f, eps=%.3f", utilization, rps, eps)}

	// The fields of xds.data.orca.v3.OrcaLoadReport, each a protobuf double.
	const rpsField, epsField, utilizationField, double = 6, 7, 9, 1
	var message []byte
	add := func(field byte, value float64) {
		message = binary.LittleEndian.AppendUint64(append(message, field<<3|double), math.Float64bits(value))
	}
	add(rpsField, rps)
	add(epsField, eps)
	add(utilizationField, utilization)
	next.Binary = []string{string(message)}
	return next
}

// countRequests counts refusals and failures as errors, unless the caller had left.
func countRequests(s *admission.Stats) (n requestCounts) {
	for level, refused := range s.Refused {
		n.all += float64(s.Admitted[level])
		for _, count := range refused {
			n.all, n.errors = n.all+float64(count), n.errors+float64(count)
		}
		n.errors += float64(s.Finished[level][admission.Failed]) - float64(refused[admission.Canceled])
	}
	n.firstAttempts = n.all - float64(s.Retries)
	return n
}
