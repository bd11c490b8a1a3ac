package series

import (
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

type policyStats = outbound.Stats

// Outbound holds the metrics of a policy. Exporters add the label "dependency".
var Outbound = []Family[policyStats]{
	single("outbound_calls_total", "Calls begun, whether or not they were sent.", func(s *policyStats) uint64 { return s.Calls }),
	single("outbound_attempts_total", "First attempts, retries and hedges.", func(s *policyStats) uint64 { return s.Attempts }),
	single("outbound_retries_total", "Attempts made after an earlier one had ended.", func(s *policyStats) uint64 { return s.Retries }),
	single("outbound_retries_denied_total", "Retries not made because the budget was empty.", func(s *policyStats) uint64 { return s.RetriesDenied }),
	single("outbound_hedges_total", "Attempts made beside a slow one.", func(s *policyStats) uint64 { return s.Hedges }),
	single("outbound_hedges_won_total", "Hedges that answered first.", func(s *policyStats) uint64 { return s.HedgesWon }),
	{"outbound_failures_total", "Calls that got no definite answer.", []string{"reason"}, func(s *policyStats, emit Emit) {
		emitByReason(s.Failures, emit)
	}},
	{"outbound_would_fail_total", "Calls that the policy would have ended, had it not been observing.", []string{"reason"}, func(s *policyStats, emit Emit) {
		emitByReason(s.WouldFail, emit)
	}},
	single("outbound_observing", "1 while the policy only observes.", func(s *policyStats) float64 { return oneIf(s.Observe) }),
	{"outbound_throttled_ratio", "Share of calls that the throttle is holding back.", []string{"priority"}, func(s *policyStats, emit Emit) {
		for i, level := range priority.Levels() {
			emit(s.Throttled[i], level.String())
		}
	}},
	single("outbound_degraded_total", "Substitute values given by a fallback.", func(s *policyStats) uint64 { return s.Degraded }),
	single("outbound_retry_budget", "Retries or hedges that could be made now.", func(s *policyStats) float64 { return s.Budget }),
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

func emitByReason(counts [outbound.ReasonCount]uint64, emit Emit) {
	for reason, n := range counts {
		if reason := outbound.Reason(reason); reason != outbound.ReasonBudgetEmpty { //nolint:staticcheck // it is never counted
			emit(float64(n), reason.String())
		}
	}
}
