package admission

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/priority"
	"github.com/headgate-go/headgate/shed"
)

// Stats is a snapshot of a controller. Counters run from its creation. Tables
// are indexed by [priority.Level.Index], then by [Reason] or [Outcome].
type Stats struct {
	Mode Mode
	// Overloaded is set while more work arrives than can be done, in Observe
	// mode too.
	Overloaded bool
	// Pacing is set while the CPU has a backlog, so that starts are paced (or,
	// in Observe mode, would be).
	Pacing bool
	// Draining is set once Shutdown or Close has been called.
	Draining bool
	// Load is the offered load over the capacity, smoothed over a few seconds.
	// It goes on rising past 1, where CPU use cannot, up to 10. Requests marked
	// as retries are not counted as load.
	Load float64
	CPU  shed.Reading
	// CPUThreshold is the threshold in force, and CPUShedShare the share of
	// low-priority requests that the CPU rule refuses now.
	CPUThreshold, CPUShedShare float64
	Memory                     shed.MemoryReading
	// RequestMemory estimates the bytes that admitted and waiting requests hold.
	// It is 0 without an allowance.
	RequestMemory int64
	// MemoryShort is set while requests wait for memory (or, in Observe mode, would).
	MemoryShort bool

	// InFlight is the number of requests that hold a slot, Queued the number
	// that wait for one, and Streams the number that go on without one.
	InFlight, Queued, Streams int
	// Groups is sorted by name. The unnamed group is always first.
	Groups []GroupStats
	// Routes has every route that the controller tells apart, sorted by group
	// and name.
	Routes []RouteStats

	// Admitted and Refused together count every request that has been decided.
	Admitted [priority.Count]uint64
	Refused  [priority.Count][ReasonCount]uint64
	// WouldRefuse counts the requests admitted in Observe mode that the
	// deadline, CPU and memory rules would have refused. On a busy server, Doomed
	// is counted only on the sample of requests that is timed.
	WouldRefuse [priority.Count][ReasonCount]uint64
	// Finished counts the permits released.
	Finished [priority.Count][OutcomeCount]uint64
	// Retries counts the requests, admitted or not, that were marked as retries.
	Retries uint64
	// IgnoredHeaders counts the requests on which an untrusted caller tried to
	// raise its priority or date its request.
	IgnoredHeaders uint64
	// Waits holds the waiting times of the requests that queued. Above 100,000
	// requests a second it is an estimate.
	Waits Waits
}

// GroupStats is the state of one group.
type GroupStats struct {
	Name string
	// Limit is the adaptive concurrency limit; 0 means that none is imposed.
	Limit            int
	InFlight, Queued int
	// LIFO is set while the queue is losing waiters, so that the newest goes first.
	LIFO bool
	// Latency is the usual time that a request holds its slot; 0 if unknown.
	Latency time.Duration
	// State is the state of the adaptive limit: "open", "cautious", "raising",
	// "lowering" or "holding". Why gives the cause of its last change.
	State, Why string
}

// RouteStats is the state of one route. On a busy, healthy server only a sample
// of requests is timed, so Finished and Busy are estimates.
type RouteStats struct {
	Group, Name string
	// Latency is the usual time that a request holds its slot, and Baseline
	// the same without a queue behind the handler; 0 if unknown.
	Latency, Baseline time.Duration
	// Limited is set while the adaptive limit applies to the route.
	Limited bool
	// Busy is the total time for which its requests have held slots.
	Busy time.Duration
	// Finished counts its permits released, by [Outcome].
	Finished [OutcomeCount]uint64
	// Refused counts its requests refused. Above 100,000 a second it is an estimate.
	Refused uint64
	// Memory estimates the bytes that its admitted requests hold now.
	Memory int64
}

// Waits is a histogram of waiting times.
type Waits struct {
	Count uint64
	Sum   time.Duration
	// Buckets are cumulative, in rising order.
	Buckets []WaitBucket
}

// WaitBucket counts the waits that took at most UpTo.
type WaitBucket struct {
	UpTo  time.Duration
	Count uint64
}

func waitsOf(counted engine.Waits) Waits {
	w := Waits{Sum: counted.Sum}
	for i, count := range counted.Counts {
		if w.Count += count; i < len(engine.WaitBounds) {
			w.Buckets = append(w.Buckets, WaitBucket{UpTo: engine.WaitBounds[i], Count: w.Count})
		}
	}
	return w
}

// Stats returns a snapshot, and changes nothing. It takes the controller's lock
// for a moment, so call it for a scrape or a page, not for each request.
func (c *Controller) Stats() Stats {
	now, config := time.Now(), c.Config()
	cpu, memory := c.cpu.read(now, config.CPUAllowance), c.memory.read(now, config.MemoryAllowance)

	c.mu.Lock()
	defer c.mu.Unlock()
	s := Stats{
		Mode:           c.config.Mode,
		Overloaded:     c.engine.Overloaded(),
		Pacing:         c.engine.Pacing(),
		Draining:       !c.Ready(),
		CPU:            cpu,
		Memory:         memory,
		CPUThreshold:   c.cpuThresholdLocked(),
		CPUShedShare:   c.pressure.CPUShare,
		Refused:        c.engine.Refused,
		WouldRefuse:    c.engine.WouldRefuse,
		IgnoredHeaders: c.ignoredHeaders.Load(),
		Waits:          waitsOf(c.engine.Waits),
		Load:           min(cpu.Use, 1),
	}
	s.RequestMemory, s.MemoryShort = c.engine.MemoryStatus()
	for _, g := range c.groups {
		g.addToLocked(&s)
	}
	slices.SortStableFunc(s.Routes, func(a, b RouteStats) int {
		return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.Name, b.Name))
	})
	return s
}

func (g *group) addToLocked(s *Stats) {
	status := g.state.Status()
	stats := GroupStats{
		Name: status.Name, InFlight: status.InFlight + g.untrackedLocked(), Queued: status.Queued,
		LIFO: status.Standing, Latency: status.Latency, State: status.State.String(), Why: status.Why,
	}
	for i := range g.shards {
		stats.Queued += int(g.shards[i].following.Load())
	}
	if s.Mode == Enforce {
		stats.Limit = status.Limit
	}
	s.Groups = append(s.Groups, stats)
	s.InFlight, s.Queued, s.Streams = s.InFlight+stats.InFlight, s.Queued+stats.Queued, s.Streams+status.Streams
	s.Load = max(s.Load, status.Load)
	for r := range g.state.Routes {
		s.Routes = append(s.Routes, RouteStats{
			Group: status.Name, Name: r.Name, Latency: r.Latency, Baseline: r.Baseline,
			Limited: r.Limited && s.Mode == Enforce, Busy: r.Busy, Finished: r.Finished, Refused: r.Refused, Memory: r.Memory,
		})
	}
	g.tracked.addTo(s)
	for i := range g.shards {
		g.shards[i].addTo(s)
	}
}

func (t *tally) addTo(s *Stats) {
	for level := range priority.Count {
		for outcome := range OutcomeCount {
			s.Finished[level][outcome] += t.finished[level][outcome].Load()
		}
		for reason := range ReasonCount {
			s.Refused[level][reason] += t.refused[level][reason].Load()
		}
		s.Admitted[level] += t.admitted[level].Load()
	}
	s.Retries += t.retries.Load()
}
