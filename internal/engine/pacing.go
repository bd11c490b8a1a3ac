package engine

import (
	"cmp"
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
// A start is charged its route's cost, which is learnt from the lengths of rounds.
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
	routes       []*route      // that have started requests in this round
	spent        time.Duration // of this round's budget
	transfers    int           // requests read and refusals written in this round
	longStarts   int           // of long requests, in this round
	short        bool          // the budget has left waiters behind
	waitingLevel int           // the highest priority of those, if lower ones must wait too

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

func (r *route) cpuCost() time.Duration {
	cost := cmp.Or(r.cost, firstCost)
	if r.baseline.known() {
		cost = min(cost, max(r.baseline.mean, r.recent))
	}
	return max(cost, minCost)
}

// long reports whether one request is more than a round's budget. It may go on
// computing through later rounds.
func (r *route) long() bool { return r.cpuCost() > shortRound }

// unknown stands in for the latency of a route that has yet to answer.
func (r *route) unknown() time.Duration {
	if r.baseline.samples == 0 {
		return pause
	}
	return 0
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
		p.on, p.lastNeeded = true, now
	}
	if until := now.Add(min(p.lag/2, calm)); p.lag >= pause && until.After(p.floodUntil) {
		p.floodUntil = until
	}
}

// budget is the time for new requests in a round, on each CPU. They get most of
// the CPU however much background work there is.
func (p *pacer) budget() time.Duration { return max(shortRound, overBackground*p.background) }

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
	case r.long():
		computing := p.busy > p.usual+timeSlice && now.Sub(r.lastStart) < maxStep*max(r.baseline.mean, r.recent, r.unknown())
		return p.longStarts < cpus && !computing
	default:
		return p.spent < p.budget()*time.Duration(cpus)
	}
}

// roomy reports whether the round has room for whatever comes next, so that a
// sample of its requests is enough to keep to the budget.
func (p *pacer) roomy(now time.Time, cpus int) bool {
	return !p.on || (p.emptyRounds == 0 && p.longStarts == 0 && p.spent < p.budget()*time.Duration(cpus) && !p.flooded(now))
}

// spend charges the round for n starts.
func (p *pacer) spend(now time.Time, r *route, n int) {
	if !p.on {
		return
	}
	if r.inRound == 0 {
		p.routes = append(p.routes, r)
	}
	if r.inRound += n; r.long() {
		p.longStarts, r.lastStart = p.longStarts+n, now
		if !slices.Contains(p.longRoutes, r) {
			p.longRoutes = append(p.longRoutes, r)
		}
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

func (p *pacer) beginRound(now time.Time) {
	if p.polling {
		return
	}
	for _, r := range p.routes {
		r.inRound = 0
	}
	p.longRoutes = slices.DeleteFunc(p.longRoutes, func(r *route) bool { return r.running() == 0 || !r.long() })
	p.began, p.routes, p.spent, p.transfers, p.longStarts, p.short, p.asleep = now, p.routes[:0], 0, 0, 0, false, false
}

// await reports whether the driver should wait for a poll, or else sleep until the next tick.
func (p *pacer) await(now time.Time, ticked bool, next time.Time) (poll bool) {
	if poll = ticked || p.polling || p.short || len(p.routes) > 0; poll {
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
	p.round, p.busy = max(took, p.round*7/8), max(took-charged-reading, 0)
	if len(p.longRoutes) == 0 {
		p.usual = p.busy
	}
	others := p.background
	if p.longStarts > 0 {
		others = min(others, p.usual) // the rest is the work of the long requests themselves
	}
	if took < pause {
		p.learn(max(took-others, 0)*time.Duration(cpus), reading*time.Duration(cpus), cpus == 1 || p.short || took > shortRound)
	}
	p.rounds++
	switch {
	case p.flooded(now):
		// Rounds are long because sockets are being emptied. Every start puts off the end of that.
		if p.background, p.emptyRounds = 0, 0; min(took, reading) > longRound {
			p.drained = now
		}
	case len(p.routes) == 0:
		// One long round may be chance.
		p.background, p.lastEmpty, p.rounds = min(p.busy, max(p.lastEmpty, p.background)), p.busy, 0
		if p.emptyRounds--; p.busy <= shortRound || p.emptyRounds < 0 {
			p.emptyRounds = 0
		}
	case p.short && charged >= p.budget() && (p.busy > 2*p.background+charged || (p.background > shortRound && p.rounds >= remeasure)):
		p.emptyRounds = 2
		fallthrough
	default:
		p.background, p.lastEmpty = min(p.background, took), 0
	}
	if p.short {
		p.lastNeeded = now
	} else if now.Sub(p.lastNeeded) >= moment {
		p.on, p.background, p.emptyRounds, p.round = false, 0, 0, 0
	}
}

// learn shares the CPU time of a round among its routes, in proportion to their
// present costs. Other work can only lengthen a round, so a cost that has been
// measured falls faster than it rises. A round that may have left CPUs idle
// cannot show that one is too high, nor time that may have gone on reading
// that one is too low.
func (p *pacer) learn(used, reading time.Duration, full bool) {
	var charged time.Duration
	for _, r := range p.routes {
		charged += r.cpuCost() * time.Duration(r.inRound)
	}
	if charged == 0 || (used < charged && !full) {
		return
	}
	used = max(used-reading, min(used, charged))
	for _, r := range p.routes {
		rise := 1 + tolerance
		if r.rounds++; r.rounds <= 2 || p.short && r.cpuCost()*time.Duration(r.inRound) >= shortRound/2 {
			rise = maxCostStep
		}
		r.cost = time.Duration(float64(r.cpuCost()) * min((1+float64(used)/float64(charged))/2, rise))
	}
}
