package engine

import (
	"slices"
	"time"

	"github.com/headgate-go/headgate/priority"
)

// pacer keeps a server that is short of CPU from starting work faster than it
// reads its sockets.
//
// A busy Go scheduler runs what is runnable before it polls the network, so an
// overload piles up in sockets and run queues, where no middleware sees it. The
// driver's goroutine is held up by the same things, so its lag shows the backlog.
// The cure is to work in rounds: start a budget's worth of requests, then wait
// for a poll. Whatever arrived meanwhile reaches the queue, where it is ranked
// or cheaply refused, before more work starts.
//
// A start is charged its route's cost, which is learnt from the lengths of rounds (cost.go).
type pacer struct {
	on         bool          // starts are being paced
	due        time.Time     // when the driver will tick, if nothing holds it up
	lag, round time.Duration // how late the driver is, and the longest recent round
	lastNeeded time.Time     // when the driver was last late, or a round left waiters behind
	floodUntil time.Time     // until when the sockets may hold requests from a pause
	drained    time.Time     // the end of the last long round that went on emptying them
	asleep     bool          // the driver waits for the next tick

	polling      bool // the round has yet to end
	began        time.Time
	routes       []*route      // that this round is put down to
	spent        time.Duration // of this round's budget
	transfers    int           // requests read and refusals written in this round
	longStarts   int           // of long requests, in this round
	short        bool          // the budget has left waiters behind
	waitingLevel int           // the highest priority of those, if lower ones must wait too

	// A request that waits for a dependency leaves the CPU idle, which is no sign of room.
	// So debt is the cost of the starts beyond the time that has passed, and the ends of a
	// round repay some. They do not if computesLast is set: the work is then still to come.
	debt, repaid time.Duration
	computesLast bool
	starts, ends int // in this round
	lastEnded    *route

	// background is how long a round takes with no starts and no arrivals: the
	// work of other goroutines, and of requests that outlast their round.
	background, lastEmpty time.Duration
	emptyRounds           int // to go, in which the background is measured
	rounds                int // since it was

	// busy is the part of the last round that its starts and arrivals do not
	// explain. Usual is the same for the last round with no long request at work.
	busy, usual time.Duration
	longRoutes  []*route // that have had requests at work in this round
}

// delay is about the most that waiting for a CPU adds to a request: one round
// to start, and one to finish.
func (p *pacer) delay() time.Duration {
	if !p.on {
		return 0
	}
	return 2 * max(p.round, min(p.lag, longRound), shortRound)
}

func (p *pacer) flooded(now time.Time) bool { return now.Before(p.floodUntil) }

// ebbing reports whether the sockets have just been emptied of a flood.
func (p *pacer) ebbing(now time.Time) bool {
	return p.flooded(now) && p.drained.Before(p.began) && now.Sub(p.drained) < few*moment
}

// floodPatience shortens the patience of a lane that is losing callers in a flood.
// Its retries, and the requests that lay in the sockets for an unknown time, would
// keep the fresh requests of lower lanes waiting until those were lost too.
func (p *pacer) floodPatience(now time.Time, l *lane, usual time.Duration) time.Duration {
	switch {
	case !p.flooded(now) || !l.queue.Standing() || l.rank.level() >= priority.High.Index():
		return usual
	case l.rank.kind() == Retry:
		return min(usual, TickEvery)
	default:
		return min(usual, now.Sub(p.drained))
	}
}

func (p *pacer) checkLag(now time.Time) {
	if p.due.IsZero() { // the driver rests, so no tick can be late
		return
	}
	if p.lag = now.Sub(p.due); p.lag > maxLag {
		if !p.on {
			p.emptyRounds = emptyRounds // or the first starts would be blamed for whatever made the driver late
		}
		p.on, p.lastNeeded = true, now
	}
	if until := now.Add(min(p.lag/2, calm)); p.lag >= pause && until.After(p.floodUntil) {
		p.floodUntil = until
	}
}

// budget is the time for new requests in a round, on each CPU. They get most of
// the CPU however much background work there is.
func (p *pacer) budget() time.Duration { return max(shortRound, overBackground*p.background) }

func (p *pacer) hasBudget(cpus int) bool { return p.debt+p.spent < p.budget()*time.Duration(cpus) }

func (p *pacer) longestRound() time.Duration { return (1 + overBackground) * p.background }

// allows reports whether one more request of the route may start in this round.
// Long requests have a quota of their own, so that one of them does not hold up
// a thousand cheap ones, and wait while earlier ones may be keeping the rounds long.
func (p *pacer) allows(now time.Time, r *route, cpus int) bool {
	switch {
	case !p.on:
		return true
	case p.emptyRounds > 0:
		return false
	case r.long() && !p.computesLast:
		// If they mostly wait, other work may have made them look long.
		// They then stand back sooner, and the background gets measured.
		excess := timeSlice
		if max(r.recent, r.unknown()) > 2*few*r.cpuCost() {
			excess = shortRound
		}
		computing := p.busy > p.usual+excess && now.Sub(r.lastStart) < maxStep*max(r.baseline.mean, r.recent, r.unknown())
		return p.longStarts < cpus && !computing
	default:
		return p.hasBudget(cpus)
	}
}

// roomy reports whether the round has room for whatever comes next, so that a
// sample of its requests is enough to keep to the budget.
func (p *pacer) roomy(now time.Time, cpus int) bool {
	return !p.on || (p.emptyRounds == 0 && p.longStarts == 0 && p.hasBudget(cpus) && !p.flooded(now))
}

// spend charges the round for n starts.
func (p *pacer) spend(now time.Time, r *route, n int) {
	if r.long() && !slices.Contains(p.longRoutes, r) {
		p.longRoutes = append(p.longRoutes, r)
	}
	if !p.on {
		return
	}
	if p.starts += n; !p.computesLast {
		p.blame(r, n)
	}
	if r.long() && !p.computesLast {
		p.longStarts, r.lastStart = p.longStarts+n, now
	} else {
		p.spent += max(r.cpuCost()*time.Duration(n), wakeCost)
	}
}

// leaveBehind notes a waiter that only pacing holds up, and reports whether the
// driver has to be woken for the next round.
func (p *pacer) leaveBehind(level int) (wake bool) {
	p.short, p.waitingLevel = true, max(p.waitingLevel, level)
	wake, p.asleep = p.asleep, false
	return wake
}

func (p *pacer) beginRound(now time.Time, cpus int) {
	if p.polling {
		return
	}
	passed := min(max(now.Sub(p.began), time.Microsecond), moment) // a clock that stands still must not keep a debt for ever
	p.debt = max(p.debt, 0) + p.spent - p.repaid - passed*time.Duration(cpus)
	credit := time.Duration(0)
	if p.computesLast {
		// A long round earns less than its length, so that a backlog dies away, and never a large clump of starts.
		credit = max(min(p.debt, 0)*(few-1)/few, -longRound*time.Duration(cpus))
	}
	p.debt, p.repaid, p.starts, p.ends = max(p.debt, credit), 0, 0, 0
	p.longRoutes = slices.DeleteFunc(p.longRoutes, func(r *route) bool { return r.running() == 0 || !r.long() })
	p.began, p.routes, p.spent, p.transfers, p.longStarts, p.short, p.asleep = now, p.clear(), 0, 0, 0, false, false
}

// await reports whether the driver should wait for a poll, or else sleep until the next tick.
func (p *pacer) await(now time.Time, ticked bool, next time.Time) (poll bool) {
	if poll = ticked || p.polling || p.short || p.starts > 0; poll {
		next = now
	}
	p.due, p.asleep, p.polling = next, !poll, poll
	return poll
}

func (p *pacer) endRound(now time.Time, cpus int) {
	if p.polling = false; !p.on {
		return
	}
	// The time for reading and refusing is no background. If it earned a larger
	// budget, each round would bring more arrivals than the last.
	took, charged := now.Sub(p.began), p.spent/time.Duration(cpus)
	reading := transferCost * time.Duration(p.transfers) / time.Duration(cpus)
	if p.computesLast {
		charged = p.blamed() / time.Duration(cpus)
	}
	p.round, p.busy = max(took, p.round*7/8), max(took-charged-reading, 0)
	if len(p.longRoutes) == 0 {
		p.usual = p.busy
	}
	p.learn(took, reading, cpus)
	p.placeWork(took, cpus)
	p.rounds++
	switch {
	case p.flooded(now):
		// Rounds are long because sockets are being emptied. Every start puts off the end of that.
		if p.background, p.emptyRounds = 0, 0; min(took, reading) > longRound {
			p.drained = now
		}
	case p.computesLast:
		p.background, p.emptyRounds = 0, 0
	case len(p.routes) == 0:
		// One long round may be chance.
		p.background, p.lastEmpty, p.rounds = min(p.busy, max(p.lastEmpty, p.background)), p.busy, 0
		if p.emptyRounds--; p.busy <= shortRound || p.emptyRounds < 0 {
			p.emptyRounds = 0
		}
	case p.short && charged >= p.budget() && (p.busy > 2*p.background+charged || (p.background > shortRound && p.rounds >= remeasure)):
		p.emptyRounds = emptyRounds
		fallthrough
	default:
		p.background, p.lastEmpty = min(p.background, took), 0
	}
	if p.short {
		p.lastNeeded = now
	} else if now.Sub(p.lastNeeded) >= moment {
		p.on, p.computesLast, p.background, p.emptyRounds, p.round, p.debt = false, false, 0, 0, 0, 0
	}
}
