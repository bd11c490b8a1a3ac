package series

import "github.com/headgate-go/headgate/outbound"

type policyStats = outbound.Stats

// Outbound holds the metrics of a policy. Exporters add the label "dependency".
var Outbound = []Family[policyStats]{
	single("outbound_calls_total", "Calls begun, whether or not they were sent.", func(s *policyStats) uint64 { return s.Calls }),
	single("outbound_attempts_total", "First attempts and retries.", func(s *policyStats) uint64 { return s.Attempts }),
	single("outbound_retries_total", "Attempts after a call's first.", func(s *policyStats) uint64 { return s.Retries }),
	{"outbound_failures_total", "Calls that got no definite answer.", []string{"reason"}, func(s *policyStats, emit Emit) {
		for reason, n := range s.Failures {
			emit(float64(n), outbound.Reason(reason).String())
		}
	}},
	single("outbound_degraded_total", "Substitute values given by a fallback.", func(s *policyStats) uint64 { return s.Degraded }),
	single("outbound_retry_budget", "Retries that could be made now.", func(s *policyStats) float64 { return s.Budget }),
	{"outbound_breaker_state", "1 for the circuit breaker's state, 0 for the others.", []string{"state"}, func(s *policyStats, emit Emit) {
		for state := range outbound.BreakerOpen + 1 {
			emit(oneIf(state == s.Breaker), state.String())
		}
	}},
	single("outbound_breaker_openings_total", "Times that the circuit breaker went from closed to open.",
		func(s *policyStats) uint64 { return s.BreakerOpenings }),
	single("outbound_in_flight", "Calls that hold a place in the bulkhead.", func(s *policyStats) int { return s.InFlight }),
	single("outbound_max_concurrency", "Places in the bulkhead.", func(s *policyStats) int { return s.MaxConcurrency }),
}
