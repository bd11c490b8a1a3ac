package status

import (
	"fmt"
	"math"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/priority"
)

// busyCPU is the use above which a CPU backlog is taken for the bottleneck even
// when a limit is reached too.
const busyCPU = 0.8

// cpuNoise is how far the load can be above the CPU use that it was made from.
const cpuNoise = 0.05

// fullMemory is the use above which memory is worth a mention.
const fullMemory = 0.9

var meanings = [admission.ReasonCount]string{
	admission.QueueTimeout: "the wait for a slot was, or would have been, too long",
	admission.QueueFull:    "the queue was full, or a higher request took the place",
	admission.CPU:          "CPU use was above the threshold",
	admission.Expired:      "the deadline had already passed",
	admission.Doomed:       "too little time was left to finish under overload",
	admission.Canceled:     "the caller had left",
	admission.Closed:       "the controller was closed",
	admission.Memory:       "memory was near the allowance",
}

// admissionState says what the controller is doing and why, given its state, its
// MaxConcurrency, and the rates of the last second.
func admissionState(s *admission.Stats, ceiling int, last sample, w *window) finding {
	load := fmt.Sprintf("load over the last few seconds is %s of capacity", percent(s.Load))
	if s.CPU.Err == nil && s.Load < s.CPU.Use+cpuNoise && !s.Overloaded && last.turnedAway == 0 {
		// Until a pool or a dependency has been full, only the CPU's capacity is known.
		load = fmt.Sprintf("CPU use is %s of the allowance", percent(s.CPU.Use))
	}
	if s.CPU.Err != nil {
		load += ", and CPU use cannot be read, so the CPU rule refuses nothing"
	}
	if s.Memory.Err != nil {
		load += ", and memory use cannot be read, so the memory rule refuses nothing"
	} else if s.Memory.Use() > fullMemory && !s.MemoryShort {
		load += fmt.Sprintf(", and memory is nearly full (%s of the allowance), but requests are not the cause", percent(s.Memory.Use()))
	}
	var f finding
	switch {
	case s.Draining:
		text := fmt.Sprintf("Shutting down: readiness fails, with %d in flight, %d queued and %d streaming.", s.InFlight, s.Queued, s.Streams)
		return finding{text: text, harm: math.Inf(1)}
	case s.Mode == admission.Off:
		f.text = "Admitting everything and measuring nothing, because the mode is off."
	case s.Mode == admission.Observe:
		f.text = fmt.Sprintf("Observing only, so nothing is refused or delayed: %s; %s.", observation(s, last), load)
		if f.trouble = s.Overloaded || s.Pacing || s.MemoryShort; f.trouble {
			f.harm = last.Offered // an overload that nothing holds back slows every request
		}
	case last.turnedAway > 0:
		f = finding{trouble: true, harm: last.turnedAway, text: fmt.Sprintf("Refusing %s of requests (%s) because %s; %s.",
			percent(last.turnedAway/last.Offered), levelsUpTo(last.highest), refusalCause(s, ceiling, last, w), load)}
	case s.Queued > 0:
		f = finding{trouble: true, text: fmt.Sprintf("Queueing but refusing nothing, with %d waiting because %s; %s.", s.Queued, bottleneck(s, ceiling, w), load)}
	case last.Offered == 0 && s.InFlight == 0 && s.CPU.Err == nil:
		f.text = "Idle: no request has arrived in the last second."
	default:
		f.text = fmt.Sprintf("Admitting everything, because there is room now; %s.", load)
	}
	if f.harm > 0 {
		f.detail = heaviestRoute(w.routes)
	}
	return f
}

func observation(s *admission.Stats, last sample) string {
	state := "the server is keeping up"
	if s.MemoryShort {
		state = memoryShortage(s)
	} else if s.Pacing {
		state = "the CPU has a backlog"
	} else if s.Overloaded {
		state = "the server is overloaded"
	}
	if last.WouldRefuse > 0 && last.Offered > 0 {
		state += fmt.Sprintf(", and enforcing would refuse at least %s of requests", percent(last.WouldRefuse/last.Offered))
	}
	return state
}

// refusalCause explains the commonest reason.
func refusalCause(s *admission.Stats, ceiling int, last sample, w *window) string {
	var commonest admission.Reason
	for reason := range admission.Reason(admission.ReasonCount) {
		if reason != admission.Canceled && last.Refused[reason.String()] > last.Refused[commonest.String()] {
			commonest = reason
		}
	}
	switch {
	case commonest == admission.Memory:
		return memoryShortage(s)
	case commonest == admission.QueueTimeout, commonest == admission.QueueFull,
		s.Overloaded && (commonest == admission.Expired || commonest == admission.Doomed): // their time ran out in the queue
		return bottleneck(s, ceiling, w)
	case commonest == admission.CPU && s.CPU.Use > s.CPUThreshold:
		return fmt.Sprintf("CPU use is %s of the allowance, against a threshold of %s", percent(s.CPU.Use), percent(s.CPUThreshold))
	default:
		return meanings[commonest]
	}
}

// bottleneck says what requests wait for.
func bottleneck(s *admission.Stats, ceiling int, w *window) string {
	if ceiling > 0 && s.InFlight >= ceiling {
		return fmt.Sprintf("the configured ceiling of %d in flight is reached", ceiling) + waitingFor(s, w)
	}
	if s.MemoryShort {
		return memoryShortage(s)
	}
	if s.Pacing && s.CPU.Use > busyCPU {
		return fmt.Sprintf("the CPU is short (%s of the allowance in use)", percent(s.CPU.Use))
	}
	var full admission.GroupStats
	for _, g := range s.Groups {
		// Under a small limit a slot may be free at this instant, with the queue still there.
		if g.Limit > 0 && (g.InFlight >= g.Limit || g.LIFO) && g.Queued >= full.Queued {
			full = g
		}
	}
	const backlog = "the CPU has a backlog, so starts are paced"
	limit := fmt.Sprintf("the adaptive limit of %d in flight is reached", full.Limit)
	if full.Name != "" {
		limit = fmt.Sprintf("group %.60q is at its adaptive limit of %d in flight", full.Name, full.Limit)
	}
	switch {
	case full.Limit > 0 && s.Pacing:
		return limit + " and " + backlog
	case full.Limit > 0:
		return limit + waitingFor(s, w)
	case s.Pacing:
		return backlog
	}
	return "more arrived at once than could start"
}

func memoryShortage(s *admission.Stats) string {
	const mib = 1 << 20
	text := fmt.Sprintf("memory is short (%d of %d MiB in use", s.Memory.Live/mib, s.Memory.Allowance/mib)
	var largest admission.RouteStats
	for _, r := range s.Routes {
		if r.Memory > largest.Memory {
			largest = r
		}
	}
	// While the hungry route is held back, the largest may be one that holds little.
	if largest.Name != "" && largest.Memory >= max(mib, s.Memory.Live/10) {
		text += fmt.Sprintf(", about %d of them for route %.60q", min(largest.Memory, s.Memory.Live)/mib, largest.Name)
	}
	return text + ")"
}

func levelsUpTo(highest priority.Level) string {
	switch highest {
	case priority.Low:
		return "low priority only"
	case priority.Critical:
		return "critical ones among them"
	default:
		return "none above " + highest.String() + " priority"
	}
}

func percent(share float64) string {
	if share > 0 && share < 0.01 {
		return "under 1%"
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}
