package status

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/series"
	"github.com/headgate-go/headgate/outbound"
)

const (
	// Failures are reported from this count and share on. Every service has a few.
	minFailures     = 3
	minFailureShare = 0.02
	// A route is reported as slow at this multiple of its normal latency, if a person
	// would notice the difference.
	slowFactor = 3
	minSlowBy  = 50 * time.Millisecond
	// minPileUp is the least rise in requests in flight that is reported as a hang.
	minPileUp = 10
)

// A finding is one sentence of the summary.
type finding struct {
	text    string
	detail  string // a further sentence, if any
	trouble bool
	// harm is the number of requests affected in each second.
	harm float64
}

// diagnose returns the summary's sentences, the worst trouble first.
func diagnose(s *admission.Stats, ceiling int, last sample, w *window) []finding {
	all := slices.Concat(failingDependencies(s, last, w), failingRequests(w), slowRequests(s, w),
		[]finding{admissionState(s, ceiling, last, w)})
	slices.SortStableFunc(all, func(a, b finding) int { return cmp.Compare(b.harm, a.harm) })
	return all
}

func notable(failed, total uint64) bool {
	return failed >= minFailures && share(failed, total) >= minFailureShare
}

func failingDependencies(s *admission.Stats, last sample, w *window) (found []finding) {
	for _, d := range w.dependencies {
		if d.now.Breaker != outbound.BreakerOpen && !notable(d.failed, d.calls) {
			continue
		}
		text := fmt.Sprintf("Dependency %q %s", d.name, dependencyTrouble(d))
		if d.failed > 0 {
			text += fmt.Sprintf(": %s of calls failed %s", percent(share(d.failed, d.calls)), w.span())
		}
		if d.degraded > 0 {
			text += ", and a fallback is answering for it"
		}
		// A failed call usually fails its request too, and so does one that outlasts
		// the request's caller. Counting them twice puts the cause before the effect.
		lost := d.failed + min(d.canceled, w.finished[admission.Abandoned])
		harm := 2 * w.rate(lost)
		if awaited, ok := awaitedDependency(s, w); ok && awaited.name == d.name {
			harm += last.turnedAway // its calls hold the slots that these requests needed
		}
		found = append(found, finding{text: text + ".", trouble: true, harm: harm})
	}
	return found
}

func dependencyTrouble(d dependencyWindow) string {
	switch {
	case d.now.Breaker == outbound.BreakerOpen && d.now.Observe:
		return "is down or too slow, so its circuit breaker would have opened"
	case d.now.Breaker == outbound.BreakerOpen, d.commonest == outbound.ReasonBreakerOpen:
		return "is down or too slow, so its circuit breaker has opened"
	case d.commonest == outbound.ReasonTimeout:
		return "is timing out"
	case d.commonest == outbound.ReasonRefused, d.commonest == outbound.ReasonThrottled:
		return "is overloaded and refusing calls"
	case d.commonest == outbound.ReasonBulkheadFull:
		return fmt.Sprintf("has filled its bulkhead of %d calls at once", d.now.MaxConcurrency)
	}
	return "is failing"
}

// failingRequests names the route with the most failures. The counts of a route
// are estimates, so the exact totals must bear them out.
func failingRequests(w *window) []finding {
	failed := w.finished.unsuccessful()
	var worst outcomes
	var name string
	for _, a := range w.routes {
		if o := outcomes(a.Finished); notable(o.unsuccessful(), o.total()) && o.unsuccessful() > worst.unsuccessful() {
			worst, name = o, a.Route.Name
		}
	}
	overall := percent(share(failed, w.finished.total()))
	var text, waiting string
	for _, d := range w.dependencies {
		if 2*min(d.canceled, w.finished[admission.Abandoned]) > failed {
			waiting = fmt.Sprintf(", mostly while waiting for dependency %q", d.name)
		}
	}
	switch {
	case name != "" && failed >= minFailures:
		text = fmt.Sprintf("Route %.80q is failing: %s of its admitted requests %s %s (%s over all routes)%s.",
			name, percent(share(worst.unsuccessful(), worst.total())), howTheyEnded(worst), w.span(), overall, waiting)
	case notable(failed, w.finished.total()):
		text = fmt.Sprintf("Requests are failing: %s of those admitted %s %s%s.", overall, howTheyEnded(w.finished), w.span(), waiting)
	default:
		return nil
	}
	return []finding{{text: text, trouble: true, harm: w.rate(failed)}}
}

func howTheyEnded(o outcomes) string {
	switch {
	case o[admission.Abandoned] == 0:
		return "ended in a server error"
	case o[admission.Failed] == 0:
		return "timed out or lost their caller"
	}
	return "ended in a server error or timed out"
}

// slowRequests reports handlers that hang or have slowed, which may fail nothing yet.
func slowRequests(s *admission.Stats, w *window) []finding {
	if w.piledUp >= minPileUp && uint64(w.piledUp) > w.finished.total() {
		text := fmt.Sprintf("Requests are piling up: %d were admitted and %d finished %s%s.", w.admitted, w.finished.total(), w.span(), waitingFor(s, w))
		return []finding{{text: text, trouble: true, harm: w.rate(uint64(w.piledUp))}}
	}
	// The route that has lost the most time is named. Its mean over the window
	// keeps a brief stall out, and its present latency one that has recovered.
	var found []finding
	var mostLost time.Duration
	for _, a := range w.routes {
		r, ended := a.Route, outcomes(a.Finished).total()
		normal := w.normal[routeKey{r.Group, r.Name}]
		lost := a.Busy - time.Duration(ended)*normal
		if ended == 0 || normal == 0 || lost <= mostLost || min(r.Latency, a.Busy/time.Duration(ended)) < max(slowFactor*normal, normal+minSlowBy) {
			continue
		}
		text := fmt.Sprintf("%s is slow: it takes %.0f ms, against %s ms normally%s.",
			routeName(r.Name), milliseconds(r.Latency), roughly(milliseconds(normal)), waitingFor(s, w))
		found, mostLost = []finding{{text: text, trouble: true}}, lost
	}
	return found
}

// roughly drops the decimals of all but a small number.
func roughly(n float64) string {
	if n < 10 {
		return fmt.Sprintf("%.2g", n)
	}
	return fmt.Sprintf("%.0f", n)
}

func routeName(name string) string {
	if name == "" {
		return "The unnamed route"
	}
	return fmt.Sprintf("Route %.80q", name)
}

// awaitedDependency returns the dependency, if any, that most requests in flight are calling.
func awaitedDependency(s *admission.Stats, w *window) (busiest dependencyWindow, ok bool) {
	for _, d := range w.dependencies {
		if d.now.InFlight > busiest.now.InFlight {
			busiest = d
		}
	}
	return busiest, 2*busiest.now.InFlight > max(s.InFlight, 2)
}

func waitingFor(s *admission.Stats, w *window) string {
	d, ok := awaitedDependency(s, w)
	if !ok {
		return ""
	}
	return fmt.Sprintf(", with %d calls waiting for dependency %q", d.now.InFlight, d.name)
}

// heaviestRoute names the route, if any, that has most of the work. Of several it
// takes the one that is refused most: when the CPU is short, a route that only
// waits for it holds its slots longer than the route that uses it.
func heaviestRoute(routes []series.Activity) string {
	if len(routes) < 2 || routes[1].Requests() == 0 {
		return ""
	}
	a := slices.MaxFunc(routes, func(a, b series.Activity) int { return cmp.Compare(a.Refused, b.Refused) })
	if max(a.RequestShare, a.TimeShare) <= 0.5 {
		return refusedMost(a, routes)
	}
	return fmt.Sprintf("%s has %s of the requests and %s of the handlers' time.", routeName(a.Route.Name), percent(a.RequestShare), percent(a.TimeShare))
}

// refusedMost names a route that is refused at least twice as often as the others.
// One that uses up the CPU may have few of the requests and little of the time.
func refusedMost(a series.Activity, routes []series.Activity) string {
	var refused, requests uint64
	for _, r := range routes {
		refused, requests = refused+r.Refused, requests+r.Requests()
	}
	own, others := share(a.Refused, a.Requests()), share(refused-a.Refused, requests-a.Requests())
	if !notable(a.Refused, a.Requests()) || own < 2*others {
		return ""
	}
	return fmt.Sprintf("%s is refused most: %s of its requests, against %s of the others.", routeName(a.Route.Name), percent(own), percent(others))
}

func (w *window) span() string { return fmt.Sprintf("in the last %.0f s", max(w.seconds, 1)) }
