package series

import (
	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/priority"
)

type (
	stats      = admission.Stats
	groupStats = admission.GroupStats
	routeStats = admission.RouteStats
	reasons    = [priority.Count][admission.ReasonCount]uint64
)

// The name and help of the histogram of waits, which each exporter builds in its own way.
const (
	WaitName = "queue_wait_seconds"
	WaitHelp = "Waiting times of the requests that queued."
)

// Server holds the metrics of a controller. Counters export zeros too, because
// a rate misses the first events of a series that appears only when they happen.
var Server = []Family[stats]{
	single("requests_total", "Requests decided, whether admitted or refused.", decided),
	{"admitted_total", "Requests admitted.", []string{"priority"}, func(s *stats, emit Emit) {
		for i, level := range priority.Levels() {
			emit(float64(s.Admitted[i]), level.String())
		}
	}},
	byReason("refused_total", "Requests refused, whose handler never ran.", func(s *stats) *reasons { return &s.Refused }),
	byReason("would_refuse_total", "Requests admitted in observe mode that would have been refused without queueing.",
		func(s *stats) *reasons { return &s.WouldRefuse }),
	{"finished_total", "Admitted requests that have ended.", []string{"priority", "outcome"}, func(s *stats, emit Emit) {
		for i, level := range priority.Levels() {
			for outcome, n := range s.Finished[i] {
				emit(float64(n), level.String(), admission.Outcome(outcome).String())
			}
		}
	}},
	single("retries_total", "Requests marked as retries, whether admitted or refused.", func(s *stats) uint64 { return s.Retries }),
	single("ignored_headers_total", "Requests with a priority or start-time header that was ignored because the caller is not trusted.",
		func(s *stats) uint64 { return s.IgnoredHeaders }),

	{"mode", "1 for the mode in force, 0 for the others.", []string{"mode"}, func(s *stats, emit Emit) {
		for mode := range admission.Off + 1 {
			emit(oneIf(mode == s.Mode), mode.String())
		}
	}},
	single("overloaded", "1 while more work arrives than can be done.", func(s *stats) float64 { return oneIf(s.Overloaded) }),
	single("pacing", "1 while the CPU has a backlog, so that starts are paced.", func(s *stats) float64 { return oneIf(s.Pacing) }),
	single("draining", "1 once shutdown has begun.", func(s *stats) float64 { return oneIf(s.Draining) }),
	single("load_ratio", "Offered load over capacity, refused requests included. Above 1 is overload.", func(s *stats) float64 { return s.Load }),
	single("streams", "Long-lived requests that are open and hold no slot.", func(s *stats) int { return s.Streams }),

	byGroup("limit", "The adaptive concurrency limit; 0 while there is none.", func(g groupStats) float64 { return float64(g.Limit) }),
	{"limit_state", "Always 1; the label gives the state of the adaptive limit.", []string{"group", "state"}, func(s *stats, emit Emit) {
		for _, g := range s.Groups {
			emit(1, LabelValue(g.Name), g.State)
		}
	}},
	byGroup("in_flight", "Requests that hold a slot.", func(g groupStats) float64 { return float64(g.InFlight) }),
	byGroup("queue_length", "Requests that wait for a slot.", func(g groupStats) float64 { return float64(g.Queued) }),
	byGroup("queue_lifo", "1 while the queue serves its newest request first.", func(g groupStats) float64 { return oneIf(g.LIFO) }),
	byGroup("latency_seconds", "The usual time that a request holds its slot; 0 if unknown.", func(g groupStats) float64 { return g.Latency.Seconds() }),

	{"route_finished_total", "Admitted requests of the route that have ended; an estimate on a busy server.",
		[]string{"group", "route", "outcome"}, func(s *stats, emit Emit) {
			for _, r := range s.Routes {
				for outcome, n := range r.Finished {
					emit(float64(n), LabelValue(r.Group), LabelValue(r.Name), admission.Outcome(outcome).String())
				}
			}
		}},
	byRoute("route_refused_total", "Requests of the route that were refused.", func(r routeStats) float64 { return float64(r.Refused) }),
	byRoute("route_busy_seconds_total", "Time for which the route's requests have held slots; an estimate on a busy server.",
		func(r routeStats) float64 { return r.Busy.Seconds() }),

	single("cpu_readable", "1 if CPU use can be measured. At 0 the CPU rule refuses nothing.", func(s *stats) float64 { return oneIf(s.CPU.Err == nil) }),
	{"cpu_use_ratio", "Smoothed share of the CPU allowance in use; absent while unreadable.", nil, func(s *stats, emit Emit) {
		if s.CPU.Err == nil {
			emit(s.CPU.Use)
		}
	}},
	single("cpu_allowance_cores", "CPUs that the process may use.", func(s *stats) float64 { return s.CPU.Allowance }),
	{"cpu_info", "Where CPU time and the allowance are read from; always 1.", []string{"source", "allowance_source"}, func(s *stats, emit Emit) {
		emit(1, s.CPU.Source, s.CPU.AllowanceSource)
	}},
	single("cpu_threshold_ratio", "CPU use above which low-priority requests are refused.", func(s *stats) float64 { return s.CPUThreshold }),
	single("cpu_shed_ratio", "Share of low-priority requests that the CPU rule refuses now.", func(s *stats) float64 { return s.CPUShedShare }),

	single("memory_readable", "1 if memory use can be measured. At 0 the memory rule refuses nothing.", func(s *stats) float64 { return oneIf(s.Memory.Err == nil) }),
	single("memory_allowance_bytes", "Memory that the process may use; 0 if there is no limit.", func(s *stats) float64 { return float64(s.Memory.Allowance) }),
	single("memory_live_bytes", "Memory in use as of the last garbage collection, without garbage or page cache.", func(s *stats) float64 { return float64(s.Memory.Live) }),
	single("memory_request_bytes", "Estimate of the memory that admitted and waiting requests hold.", func(s *stats) float64 { return float64(s.RequestMemory) }),
	single("memory_short", "1 while requests wait for memory, or in observe mode would.", func(s *stats) float64 { return oneIf(s.MemoryShort) }),
}

func decided(s *stats) (n uint64) {
	for i, admitted := range s.Admitted {
		n += admitted
		for _, refused := range s.Refused[i] {
			n += refused
		}
	}
	return n
}

func byReason(name, help string, table func(*stats) *reasons) Family[stats] {
	return Family[stats]{name, help, []string{"priority", "reason"}, func(s *stats, emit Emit) {
		for i, level := range priority.Levels() {
			for reason, n := range table(s)[i] {
				emit(float64(n), level.String(), admission.Reason(reason).String())
			}
		}
	}}
}

func byGroup(name, help string, value func(groupStats) float64) Family[stats] {
	return Family[stats]{name, help, []string{"group"}, func(s *stats, emit Emit) {
		for _, g := range s.Groups {
			emit(value(g), LabelValue(g.Name))
		}
	}}
}

func byRoute(name, help string, value func(routeStats) float64) Family[stats] {
	return Family[stats]{name, help, []string{"group", "route"}, func(s *stats, emit Emit) {
		for _, r := range s.Routes {
			emit(value(r), LabelValue(r.Group), LabelValue(r.Name))
		}
	}}
}
