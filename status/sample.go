package status

import (
	"time"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/series"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

type snapshot struct {
	at time.Time
	admission.Stats
	dependencies []dependencySnapshot
	normal       normalLatencies // set once the snapshot is recorded
}

type dependencySnapshot struct {
	name string
	outbound.Stats
}

// sample is one point of the charts: the gauges at a moment, and the rates,
// for each second, since the sample before.
type sample struct {
	Time time.Time `json:"time"`
	gauges
	Offered     float64            `json:"offered_per_s"`
	Admitted    float64            `json:"admitted_per_s"`
	Retries     float64            `json:"retries_per_s"`
	Refused     map[string]float64 `json:"refused_per_s"`  // by reason, without zeros
	Finished    map[string]float64 `json:"finished_per_s"` // by outcome
	WouldRefuse float64            `json:"would_refuse_per_s"`
	MeanWaitMS  float64            `json:"mean_wait_ms"`

	// For the summary, which counts callers that left only during an overload,
	// when the wait is why they leave.
	turnedAway float64
	highest    priority.Level
}

func newSample(before, now *snapshot) sample {
	seconds := now.at.Sub(before.at).Seconds()
	rate := func(before, now uint64) float64 { return float64(series.Increase(before, now)) / seconds }
	s := sample{
		Time:     now.at,
		gauges:   newGauges(&now.Stats),
		Retries:  rate(before.Retries, now.Retries),
		Refused:  map[string]float64{},
		Finished: map[string]float64{},
	}
	for i, level := range priority.Levels() {
		s.Admitted += rate(before.Admitted[i], now.Admitted[i])
		for outcome := range admission.Outcome(admission.OutcomeCount) {
			s.Finished[outcome.String()] += rate(before.Finished[i][outcome], now.Finished[i][outcome])
		}
		for reason := range admission.Reason(admission.ReasonCount) {
			s.WouldRefuse += rate(before.WouldRefuse[i][reason], now.WouldRefuse[i][reason])
			refused := rate(before.Refused[i][reason], now.Refused[i][reason])
			if refused == 0 {
				continue
			}
			s.Refused[reason.String()] += refused
			s.Offered += refused
			if reason != admission.Canceled || now.Overloaded {
				s.turnedAway += refused
				s.highest = level
			}
		}
	}
	s.Offered += s.Admitted
	if now.Waits.Count > before.Waits.Count {
		s.MeanWaitMS = milliseconds(now.Waits.Sum-before.Waits.Sum) / float64(now.Waits.Count-before.Waits.Count)
	}
	return s
}
