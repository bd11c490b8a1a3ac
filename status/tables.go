package status

import (
	"slices"

	"github.com/headgate-go/headgate/admission"
)

// maxRouteRows is how many routes are shown for being busy, and how many more
// for failing.
const maxRouteRows = 10

// route is one route over the window.
type route struct {
	Group        string  `json:"group"`
	Name         string  `json:"name"`
	Requests     float64 `json:"requests_per_s"`
	RefusedShare float64 `json:"refused_share"`
	// These two are shares of the admitted requests.
	FailedShare    float64 `json:"failed_share"`
	AbandonedShare float64 `json:"abandoned_share"`
	TimeShare      float64 `json:"time_share"`
	LatencyMS      float64 `json:"latency_ms"`
	BaselineMS     float64 `json:"baseline_ms"`
	Limited        bool    `json:"limited"`
}

func routeRows(w *window) []route {
	rows := []route{}
	for i, a := range w.routes {
		ended := outcomes(a.Finished)
		shown := i < maxRouteRows || (len(rows) < 2*maxRouteRows && notable(ended.unsuccessful(), ended.total()))
		if !shown || a.Requests() == 0 {
			continue
		}
		rows = append(rows, route{
			Group:          a.Route.Group,
			Name:           a.Route.Name,
			Requests:       w.rate(a.Requests()),
			RefusedShare:   share(a.Refused, a.Requests()),
			FailedShare:    share(ended[admission.Failed], ended.total()),
			AbandonedShare: share(ended[admission.Abandoned], ended.total()),
			TimeShare:      a.TimeShare,
			LatencyMS:      milliseconds(a.Route.Latency),
			BaselineMS:     milliseconds(a.Route.Baseline),
			Limited:        a.Route.Limited,
		})
	}
	return rows
}

// dependency is one outbound policy over the window.
type dependency struct {
	Name           string  `json:"name"`
	Calls          float64 `json:"calls_per_s"`
	FailedShare    float64 `json:"failed_share"`
	Reason         string  `json:"reason,omitempty"` // of most failures
	Breaker        string  `json:"breaker"`
	Observing      bool    `json:"observing"`
	ThrottledShare float64 `json:"throttled_share"` // of the priority that is held back most
	MedianMS       float64 `json:"median_ms"`
	P99MS          float64 `json:"p99_ms"`
	Hedges         float64 `json:"hedges_per_s"`
	RetryBudget    float64 `json:"retry_budget"`
	Retries        float64 `json:"retries_per_s"`
	Degraded       float64 `json:"degraded_per_s"`
	InFlight       int     `json:"in_flight"`
	MaxConcurrency int     `json:"max_concurrency"`
}

func dependencyRows(w *window) []dependency {
	rows := make([]dependency, len(w.dependencies))
	for i, d := range w.dependencies {
		rows[i] = dependency{
			Name:           d.name,
			Calls:          w.rate(d.calls),
			FailedShare:    share(d.failed, d.calls),
			Breaker:        d.now.Breaker.String(),
			Observing:      d.now.Observe,
			ThrottledShare: slices.Max(d.now.Throttled[:]),
			MedianMS:       milliseconds(d.now.MedianLatency),
			P99MS:          milliseconds(d.now.P99Latency),
			Hedges:         w.rate(d.hedges),
			RetryBudget:    d.now.Budget,
			Retries:        w.rate(d.retries),
			Degraded:       w.rate(d.degraded),
			InFlight:       d.now.InFlight,
			MaxConcurrency: d.now.MaxConcurrency,
		}
		if d.failed > 0 {
			rows[i].Reason = d.commonest.String()
		}
	}
	return rows
}
