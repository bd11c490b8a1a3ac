package outbound

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/priority"
)

// Policy holds the rules and the shared state for all calls to one dependency.
// Make one with [New]; it needs no closing.
type Policy struct {
	name     string
	settings atomic.Pointer[settings]
	inFlight atomic.Int64 // the bulkhead's use; it rises only under mu
	// hasCutoffs is set while cutoffs has entries; it changes only under mu.
	hasCutoffs atomic.Bool
	lastCutoff atomic.Int64 // when an answer last carried one, in Unix nanoseconds

	mu         sync.Mutex
	breaker    breaker
	throttle   throttle
	cutoffs    cutoffs
	budget     budget
	latencies  latencies
	lastAnswer time.Time // the last success or refusal
	lastHang   time.Time // the last first attempt whose timeout was a fault
	loggedOpen bool
	counts     Stats // only its counters are kept up to date
}

// New returns a policy, or an error that names the field at fault.
func New(cfg Config) (*Policy, error) {
	s, err := newSettings(cfg)
	if err != nil {
		return nil, err
	}
	p := &Policy{name: cmp.Or(cfg.Name, defaultName), budget: budget{reserve: startingBalance}}
	p.cutoffs.entries = map[cutoffKey]*cutoff{}
	p.settings.Store(s)
	return p, nil
}

// Name returns the name of the dependency.
func (p *Policy) Name() string { return p.name }

// Internal reports whether the dependency is one of your own services.
func (p *Policy) Internal() bool { return p.settings.Load().Internal }

// Config returns the settings as they were last given.
func (p *Policy) Config() Config { return p.settings.Load().Config }

// Update replaces the settings. Calls under way keep the old ones, and what the
// policy has learnt stays. An invalid config is an error and changes nothing.
// The name cannot change; an empty one keeps it.
func (p *Policy) Update(cfg Config) error {
	if cfg.Name = cmp.Or(cfg.Name, p.Config().Name); cfg.Name != "" && cfg.Name != p.name {
		return invalidField("Name", fmt.Sprintf("%q", cfg.Name), fmt.Sprintf("%q, because a name cannot change", p.name))
	}
	s, err := newSettings(cfg)
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.settings.Store(s)
	if s.NoBreaker {
		p.breaker.close()
	}
	p.unlockAndLog()
	s.logger().Info("outbound: settings changed", "dependency", p.name, "observe", s.Observe, "internal", s.Internal,
		"attempt_timeout", s.AttemptTimeout, "call_timeout", s.CallTimeout, "max_attempts", s.maxAttempts,
		"max_concurrency", s.maxConcurrency, "hedge", s.Hedge, "no_breaker", s.NoBreaker)
	return nil
}

// unlockAndLog releases mu, and then logs the opening or closing of the breaker
// if there has been one.
func (p *Policy) unlockAndLog() {
	open := p.breaker.state != BreakerClosed
	if open == p.loggedOpen {
		p.mu.Unlock()
		return
	}
	p.loggedOpen = open
	recent := p.breaker.recent(time.Now())
	p.mu.Unlock()
	if s := p.settings.Load(); open {
		s.logger().Warn("circuit breaker opened", "dependency", p.name, "faults", recent.faults, "attempts", recent.attempts, "observe", s.Observe)
	} else {
		s.logger().Info("circuit breaker closed", "dependency", p.name)
	}
}

// Stats is a snapshot of a policy. Counts run from its creation.
type Stats struct {
	Calls    uint64              // calls begun, including those that were never sent
	Attempts uint64              // first attempts, retries and hedges
	Failures [ReasonCount]uint64 // calls that ended in an [Error], by [Reason]
	Degraded uint64              // substitutes given by [Fallback]

	Retries       uint64 // attempts made after an earlier one had ended
	RetriesDenied uint64 // retries not made because the budget was empty
	// Budget is how many retries or hedges could be made now. It is below zero
	// while retries made further up the chain of services have overdrawn it.
	Budget float64

	Hedges     uint64        // attempts made beside a slow one
	HedgesWon  uint64        // those that answered first
	HedgeDelay time.Duration // the wait before a hedge; zero while none would be sent

	Breaker         BreakerState
	BreakerOpenings uint64        // times that the breaker went from closed to open
	BreakerCooldown time.Duration // until an open breaker lets a probe through
	// RecentAttempts and RecentFaults are what the breaker has counted in the last
	// 10 s. It counts only while it is closed.
	RecentAttempts, RecentFaults int

	// Throttled is the share of calls, from 0 to 1, that the throttle and the
	// highest cut-off are holding back, by [priority.Level.Index].
	Throttled [priority.Count]float64

	// MedianLatency and P99Latency describe the last thousand or so answers.
	MedianLatency, P99Latency time.Duration

	InFlight, MaxConcurrency int // the bulkhead's use and size

	// Observe is [Config.Observe]. WouldFail counts, by [Reason], the calls that
	// went ahead or ran on only because of it.
	Observe   bool
	WouldFail [ReasonCount]uint64
}

// Stats returns the policy's present figures.
func (p *Policy) Stats() Stats {
	now, settings := time.Now(), p.settings.Load()
	p.mu.Lock()
	defer p.unlockAndLog()
	s := p.counts
	s.Budget = float64(p.budget.balance(now)) / retryCost
	if p.mayHedgeLocked(now) && !settings.Observe {
		s.HedgeDelay = p.hedgeDelayLocked(settings)
	}
	s.Breaker, s.BreakerOpenings = p.breaker.stateAt(now), p.breaker.openings
	s.BreakerCooldown = p.breaker.cooldownLeft(now)
	recent := p.breaker.recent(now)
	s.RecentAttempts, s.RecentFaults = recent.attempts, recent.faults
	if !settings.NoBreaker {
		withheld := p.cutoffs.withheld(now)
		for i, level := range priority.Levels() {
			s.Throttled[i] = 1 - (1-withheld[i])*p.throttle.share(now, level, settings.Internal)
		}
	}
	s.MedianLatency, s.P99Latency = p.latencies.median, p.latencies.p99
	s.InFlight, s.MaxConcurrency = int(p.inFlight.Load()), settings.maxConcurrency
	s.Observe = settings.Observe
	return s
}

// count adds one to a field of p.counts.
func (p *Policy) count(counter *uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	*counter++
}
