package lifo

import (
	"math"
	"time"
)

// Mode says how a queue is being served.
type Mode uint8

// The modes.
const (
	// FIFO serves the oldest entry first, and entries wait as long as their
	// callers do. It ends when the queue keeps losing entries.
	FIFO Mode = iota
	// LIFO serves the newest first, and entries still wait. It shows whether
	// more arrives than is served, which leads to Shedding, or not.
	LIFO
	// Shedding serves the newest first, and the owner should drop entries
	// after [ShortPatience]. A refused worker sends its next call at once, so
	// shedding can sustain itself. It therefore returns to LIFO regularly.
	Shedding
)

const (
	// toleratedLoss is the share of losses that is taken for chance or for
	// impatient callers. A queue turns round when its losses beyond that share
	// reach minLosses plus the same share of its length.
	toleratedLoss = 1.0 / 8
	minLosses     = 3
	// minEvents is the number of arrivals and departures that can show a queue
	// growing at twice the rate of service. Four times as many, without growth,
	// show that it is not overloaded.
	minEvents = 32
	// minPatience is about the precision of timers on a busy machine.
	minPatience = 5 * time.Millisecond
	// retest is the least time for which a queue sheds before it tries waiting
	// again, and for which an empty one remembers its losses.
	retest = time.Second
	// Each time that shedding proves right, it lasts twice as long, up to maxRetests times.
	maxRetests = 4
	// patientCaller is the wait that callers who give no deadline are assumed
	// to accept, and patientLatencies the same for slow services.
	patientCaller    = 30 * time.Second
	patientLatencies = 100
)

// policy chooses a queue's mode.
type policy struct {
	mode    Mode
	latency time.Duration
	// patience is the wait at which entries were being lost when it turned round.
	patience time.Duration
	// expected is how long the owner knows the present entries to wait.
	expected time.Duration
	// proven counts the times that it has begun to shed since it was last idle.
	proven int
	// losses counts the recent losses beyond the tolerated share.
	losses float64

	// The counts run from since. In LIFO they are restarted once, and settled
	// is set, so that they leave out the rush that follows a change of mode.
	since                 time.Time
	arrived, served, lost int
	settled               bool
	lastBusy              time.Time
	lastLost              int
}

// serve counts an entry that is served. One that leaves nobody waiting makes up for a whole loss.
func (p *policy) serve(caughtUp bool) {
	credit := toleratedLoss
	if p.served++; caughtUp {
		credit = 1
	}
	p.losses = max(p.losses-credit, 0)
}

func (p *policy) lose(length int) {
	p.lost++
	p.losses = min(p.losses+1, 2*enoughLosses(length))
}

func enoughLosses(length int) float64 { return minLosses + toleratedLoss*float64(length) }

func (p *policy) review(now time.Time, latency, longest time.Duration, length int) {
	p.latency = latency
	if length > 0 || p.lost != p.lastLost {
		p.lastBusy, p.lastLost = now, p.lost
	} else if now.Sub(p.lastBusy) > max(latency, 4*minPatience) {
		if p.proven = 0; p.mode == Shedding {
			p.enter(now, LIFO)
		}
	}
	age := now.Sub(p.since).Abs()
	spell := max(retest, 4*latency, 2*p.patience)
	switch long := age >= spell; {
	case p.mode == FIFO:
		if p.losses >= enoughLosses(length) {
			p.stand(now, longest)
		}
	case p.mode == Shedding:
		if p.losses == 0 || age >= spell<<(p.proven-1) {
			p.enter(now, LIFO)
		}
	case long && length == 0 && p.lost == 0:
		p.enter(now, FIFO)
	case (p.arrived+p.served >= minEvents || long) && age >= p.shortestSpell():
		p.judge(now, age, length)
	}
}

// shortestSpell is a latency, in which work that ends in clumps has ended once. An
// overload that was proven before may show again sooner, and so builds less backlog.
func (p *policy) shortestSpell() time.Duration {
	if p.proven > 0 {
		return max(p.latency/4, minPatience)
	}
	return max(p.latency, minPatience)
}

// judge decides from a spell of LIFO whether the queue is overloaded.
func (p *policy) judge(now time.Time, age time.Duration, length int) {
	events, growth := float64(p.arrived+p.served), float64(p.arrived-p.served)
	fits := float64(length)*age.Seconds() <= float64(p.served)*max(p.patience, p.expected).Seconds()/2
	losing := float64(p.lost) > toleratedLoss*float64(p.served)
	brief := age < p.latency*time.Duration(1+p.proven) // a lull is no end to an overload that has proved itself
	switch {
	case !p.settled:
	case growth > 2*math.Sqrt(events) && (p.proven > 0 || losing || !fits): // two standard deviations
		p.enter(now, Shedding)
		p.losses, p.proven = enoughLosses(length), min(p.proven+1, maxRetests)
		return
	case brief, length > 0 && (growth > float64(p.lost+minLosses) || events < 4*minEvents):
		return
	case p.lost == 0 || fits && !losing:
		p.enter(now, FIFO)
		return
	}
	p.enter(now, LIFO)
	p.settled = true
}

func (p *policy) retest(now time.Time) {
	if p.proven = 0; p.mode != FIFO {
		p.enter(now, LIFO)
	}
}

func (p *policy) stand(now time.Time, patience time.Duration) {
	p.patience = patience
	p.enter(now, LIFO)
}

func (p *policy) enter(now time.Time, mode Mode) {
	if mode == FIFO {
		p.proven = 0
	}
	*p = policy{mode: mode, latency: p.latency, patience: p.patience, expected: p.expected, proven: p.proven, since: now, lastBusy: now}
}

// ShortPatience returns how long an entry of a shedding queue should wait, for
// a service with the given usual latency and throughput a second: a fifth of a
// latency, and at least 5 ms. A service that finishes little gets the time of
// three turns, up to four latencies, so that it finds an entry when it is ready.
func ShortPatience(latency time.Duration, throughput float64) time.Duration {
	threeTurns := min(3*float64(time.Second)/throughput, 4*float64(latency))
	return max(latency/5, time.Duration(threeTurns), minPatience)
}

// LongPatience returns how long an entry should wait otherwise, unless its
// caller leaves sooner: 100 latencies, and at least 30 s.
func LongPatience(latency time.Duration) time.Duration {
	return max(patientLatencies*min(latency, time.Hour), patientCaller)
}
