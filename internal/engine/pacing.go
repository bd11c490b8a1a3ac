package engine

import (
	"cmp"
	"time"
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
	on         bool
	due        time.Time // when the driver will tick, if nothing holds it up
	lag        time.Duration
	lastNeeded time.Time
	floodUntil time.Time // until when the sockets may hold requests from a pause
	asleep     bool      // the driver waits for the next tick

	began        time.Time
	routes       []*route // that have started requests in this round
	spent        time.Duration
	longStarts   int
	short        bool // the budget has left waiters behind
	waitingLevel int  // the highest priority of those, if lower ones must wait too

	// background is how long a round takes with no starts: the work of other
	// goroutines, and of requests that outlast their round. Busy is the part of
	// the last round that its charges do not explain.
	background, busy time.Duration
	emptyRounds      int // to go, in which the background is measured
	rounds           int // since it was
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

func (p *pacer) flooded(now time.Time) bool { return now.Before(p.floodUntil) }

func (p *pacer) checkLag(now time.Time) {
	if p.due.IsZero() {
		p.due = now
	}
	if p.lag = now.Sub(p.due); p.lag > maxLag {
		p.on, p.lastNeeded = true, now
	}
	if p.lag >= pause {
		p.floodUntil = now.Add(min(p.lag/2, calm))
	}
}

// budget is the time for new requests in a round, on each CPU. They get most of
// the CPU however much background work there is.
func (p *pacer) budget() time.Duration { return max(shortRound, overBackground*p.background) }

func (p *pacer) longestRound() time.Duration { return (1 + overBackground) * p.background }

// allows reports whether one more request of the route may start in this round.
// Long requests have a quota of their own, so that one of them does not hold up
// a thousand cheap ones, and wait while earlier ones keep the rounds long.
func (p *pacer) allows(now time.Time, r *route, cpus int) bool {
	switch {
	case !p.on:
		return true
	case p.emptyRounds > 0:
		return false
	case r.long():
		computing := r.running() >= cpus && p.busy > longRound && now.Sub(r.lastStart) < longHold*p.busy
		return p.longStarts < cpus && !computing
	default:
		return p.spent < p.budget()*time.Duration(cpus)
	}
}

func (p *pacer) spend(now time.Time, r *route) {
	if !p.on {
		return
	}
	if r.inRound++; r.inRound == 1 {
		p.routes = append(p.routes, r)
	}
	if r.long() {
		p.longStarts, r.lastStart = p.longStarts+1, now
	} else {
		p.spent += r.cpuCost()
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
	for _, r := range p.routes {
		r.inRound = 0
	}
	p.began, p.routes, p.spent, p.longStarts, p.short, p.asleep = now, p.routes[:0], 0, 0, false, false
}

// await reports whether the driver should wait for a poll, or else sleep until the next tick.
func (p *pacer) await(now time.Time, ticked bool, next time.Time) (poll bool) {
	if poll = ticked || p.short || len(p.routes) > 0; poll {
		next = now
	}
	p.due, p.asleep = next, !poll
	return poll
}

func (p *pacer) endRound(now time.Time, cpus int) {
	p.checkLag(now)
	if p.due = now; !p.on {
		return
	}
	took := now.Sub(p.began)
	p.busy = took - p.spent/time.Duration(cpus)
	p.learn(max(took-p.background, 0) * time.Duration(cpus))
	p.background = min(p.background, took)
	p.rounds++
	switch {
	case p.flooded(now):
		// Rounds are long because sockets are being emptied. Every start puts off the end of that.
		p.background, p.emptyRounds = 0, 0
	case p.emptyRounds > 0:
		// The first empty round also reads what arrived during the long one.
		if p.emptyRounds--; took <= shortRound {
			p.emptyRounds = 0
		} else if p.emptyRounds == 0 {
			p.background = took
		}
		p.rounds = 0
	case p.short && p.spent >= p.budget()*time.Duration(cpus) &&
		(took > maxLag+2*(p.background+p.spent/time.Duration(cpus))-2*shortRound || (p.background > shortRound && p.rounds >= remeasure)):
		p.emptyRounds = 2
	}
	if p.short {
		p.lastNeeded = now
	} else if now.Sub(p.lastNeeded) >= moment {
		p.on, p.background, p.emptyRounds = false, 0, 0
	}
}

// learn shares the CPU time of a round among its routes, in proportion to their
// present costs. A round that left nobody waiting may have left CPUs idle, so it
// cannot show that a cost is too high.
func (p *pacer) learn(used time.Duration) {
	var charged time.Duration
	for _, r := range p.routes {
		charged += r.cpuCost() * time.Duration(r.inRound)
	}
	if charged == 0 || (used < charged && !p.short) {
		return
	}
	factor := min((1+float64(used)/float64(charged))/2, maxCostStep)
	for _, r := range p.routes {
		r.cost = time.Duration(float64(r.cpuCost()) * factor)
	}
}
