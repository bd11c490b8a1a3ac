package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/headgate-go/headgate/lifo"
	"github.com/headgate-go/headgate/priority"
)

// This file steers each lane's mode, and says how long its waiters may wait.

func (e *Engine) sheds(l *lane) bool {
	return (l.queue.Mode() == lifo.Shedding || l.cohorts.holds()) && !l.cohorts.probing && e.settings.MaxWait == 0
}

// laneLatency is the time by which a lane's waits are judged: its latency, or a
// few rounds if other work makes those longer.
func (e *Engine) laneLatency(l *lane) time.Duration { return max(l.latency, e.pacer.longestRound()) }

func (e *Engine) patience(l *lane) time.Duration {
	if e.sheds(l) {
		patience := lifo.ShortPatience(e.laneLatency(l), max(l.rate, float64(l.group.inFlight)/e.laneLatency(l).Seconds()))
		return l.cohorts.patience(patience, e.laneLatency(l))
	}
	return cmp.Or(e.settings.MaxWait, l.longPatience())
}

// longPatience is the longest wait in a lane that does not shed. Under a limit, any
// waiter may be of the dearest route, or behind it.
func (l *lane) longPatience() time.Duration {
	if l.rank&heldByLimit != 0 {
		return lifo.LongPatience(max(l.latency, l.group.dearest))
	}
	return lifo.LongPatience(l.latency)
}

// reviewLanes updates each lane's mode, drops the waiters whose time is up, and
// forgets the lanes that are not in use.
func (e *Engine) reviewLanes(now time.Time, elapsed time.Duration) {
	for _, g := range e.groups {
		g.standing, g.losing, g.ranked, g.longestWait, g.topStanding = false, false, false, 0, 0
	}
	e.lanes = slices.DeleteFunc(e.lanes, func(l *lane) bool {
		if l.rank.kind() != Consumer {
			e.review(now, l, elapsed)
		}
		return l.queue.Len() == 0 && !l.queue.Standing() && now.Sub(l.used) > calm+2*l.latency
	})
}

func (e *Engine) review(now time.Time, l *lane, elapsed time.Duration) {
	l.rate = smooth(l.rate, float64(l.starts)/elapsed.Seconds(), elapsed, rateMemory(l.latency))
	l.starts = 0
	l.reviewCohorts(now, elapsed)
	// A flood is a backlog and no overload, so only its less important retries are shed.
	misleading := e.pacer.flooded(now) && (l.rank.kind() != Retry || l.rank.level() >= priority.High.Index())
	misleading = misleading || (l.rank&heldByLimit != 0 && !l.group.settled(now))
	misleading = misleading || (l.group.catchingUp() && l.group.waiting > minWindow && l.rank.kind() != Retry)
	if l.rank&heldByLimit != 0 && l.group.limiter.failing && l.queue.Mode() == lifo.LIFO {
		l.queue.Retest(now) // what gathers in an outage says nothing of the time after it
	}
	if oldest := l.queue.Oldest(); oldest != nil {
		l.queue.Expect(cmp.Or(oldest.Value.patience(now.Add(-oldest.Waited(now))), l.longPatience()))
	}
	if !l.cohorts.holds() && (l.queue.Mode() != lifo.LIFO || !misleading) {
		l.queue.Review(now, e.laneLatency(l))
	}
	for patience := e.pacer.floodPatience(now, l, e.patience(l)); l.queue.Len() > 0 && l.queue.Oldest().Waited(now) >= patience; {
		e.drop(now, l.queue.Oldest().Value, QueueTimeout)
	}
	if e.pacer.ebbing(now) && l.rank.kind() != Retry && l.queue.Standing() {
		l.queue.Relax(now) // its losses were the flood's, and those who are left can all be served in turn
	}
	l.group.recall(now, l)
}

// recall takes note of a lane's mode. When one has turned round, the callers'
// patience is known, and for a while no lane of the same routes needs losses of its
// own to follow. One that has just turned back gets time to serve its old waiters.
func (g *Group) recall(now time.Time, l *lane) {
	waited, recent := l.queue.LongestWait(now), now.Sub(g.lastShed) < 2*g.calm()
	switch {
	case l.queue.Mode() == lifo.Shedding && l.rank.kind() != Retry && g.catchingUp():
		l.queue.Retest(now)
	case g.flooded: // the waits in the sockets are unknown
	case !l.queue.Standing() && recent && waited > g.patience*2/3 && now.Sub(l.stood) > g.patience/3 &&
		now.Sub(l.queue.Oldest().Value.route.lastLost) < 2*g.calm():
		l.queue.Stand(now, g.patience)
	case l.rank.kind() == Retry: // a retry or hedge may have had only a part of its caller's time
	case l.queue.Mode() == lifo.Shedding || (l.queue.Standing() && !recent):
		if g.lastShed = now; !recent {
			g.patience = max(l.queue.Patience(), 2*l.latency)
		}
	}
	limited := l.rank&heldByLimit != 0
	if limited {
		g.longestWait = max(g.longestWait, waited)
	}
	if l.queue.Standing() {
		l.stood = now
		g.ranked = g.ranked || l.rank.kind() != Retry
		g.standing, g.losing, g.topStanding = true, g.losing || limited, max(g.topStanding, l.rank.level())
	}
}
