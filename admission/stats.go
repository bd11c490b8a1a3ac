package admission

import (
	"slices"
	"time"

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
	// deadline and CPU rules would have refused. On a busy server, Doomed
	// is counted only on the sample of requests that is timed.
	WouldRefuse [priority.Count][ReasonCount]uint64
	// Finished counts the permits released.
	Finished [priority.Count][OutcomeCount]uint64
	// Retries counts the requests, admitted or not, that were marked as retries.
	Retries uint64
	// IgnoredHeaders counts the requests on which an untrusted caller tried to
	// raise its priority or date its request.
	IgnoredHeaders uint64
	// Waits holds the waiting times of the requests that queued.
	Waits Waits
}

// GroupStats is the state of one group.
type GroupStats struct {
	Name string
	// Limit is the adaptive concurrency limit; 0 means that none is imposed.
	Limit            int
	InFlight, Queued int
	// LIFO is set while a queue stands, so that the newest waiter goes first.
	LIFO bool
	// Latency is the usual time that a request holds its slot; 0 if unknown.
	Latency time.Duration
	// State is the state of the adaptive limit, one of a few fixed words. Why
	// is a sentence that gives the cause of the last change, with its figures.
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
	// Refused counts its requests refused.
	Refused uint64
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

var waitBounds = [...]time.Duration{
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond,
	25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond,
	500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second,
}

type waitHistogram struct {
	counts [len(waitBounds) + 1]uint64
	sum    time.Duration
}

func (h *waitHistogram) observe(wait time.Duration) {
	bucket, _ := slices.BinarySearch(waitBounds[:], wait)
	h.counts[bucket]++
	h.sum += wait
}

func (h *waitHistogram) snapshot() Waits {
	w := Waits{Sum: h.sum, Buckets: make([]WaitBucket, len(waitBounds))}
	for i, bound := range waitBounds {
		w.Count += h.counts[i]
		w.Buckets[i] = WaitBucket{UpTo: bound, Count: w.Count}
	}
	w.Count += h.counts[len(waitBounds)]
	return w
}

// Stats returns a snapshot. It takes the controller's lock for a moment, so
// call it for a scrape or a page, not for each request.
func (c *Controller) Stats() Stats {
	now := time.Now()
	cpu := c.cpu.read(now, c.Config().CPUAllowance)

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.supervised {
		c.checkPulseLocked(now)
	}
	observing := c.config.Mode == Observe
	s := Stats{
		Mode:           c.config.Mode,
		Overloaded:     c.state.overloaded.on || (observing && c.state.deepBacklog.on),
		Pacing:         c.pacing || (observing && c.state.backlog.on),
		Draining:       !c.Ready(),
		CPU:            cpu,
		CPUThreshold:   c.cpuThresholdLocked(),
		CPUShedShare:   c.state.cpuShare,
		Refused:        c.refused,
		WouldRefuse:    c.wouldRefuse,
		IgnoredHeaders: c.ignoredHeaders.Load(),
		Waits:          c.waits.snapshot(),
		Load:           min(cpu.Use, 1),
	}
	for _, g := range c.groups {
		g.recountLocked(now)
		g.addCountsTo(&s)
		s.InFlight += g.gate.InFlight()
		s.Queued += g.gate.Waiting()
		s.Streams += g.streams
		if c.supervised {
			s.Load = max(s.Load, g.demand.load)
		}
		s.Groups = append(s.Groups, GroupStats{
			Name: g.name, Limit: g.gate.Limit(), InFlight: g.gate.InFlight(), Queued: g.gate.Waiting(),
			LIFO: g.gate.Standing(), Latency: g.gate.Latency(),
		})
	}
	return s
}

func (g *group) addCountsTo(s *Stats) {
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
		s.Admitted[level] += t.admitted[level].Load()
	}
	s.Retries += t.retries.Load()
}
