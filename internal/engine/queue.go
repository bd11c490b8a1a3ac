package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/headgate-go/headgate/deadline"
	"github.com/headgate-go/headgate/lifo"
	"github.com/headgate-go/headgate/priority"
)

// rank is a place in the order of service under overload; the lowest goes first.
// From the highest bits down it holds the priority, whether it is a consumer, the
// tenant's tier, the kind and the route's tier. The last bits keep apart requests
// that wait for different things, so that none blocks another.
type rank uint32

const (
	heldByLimit rank = 1 << iota
	heldAsLong
	heldByMemory
	routeShift, kindShift, tenantShift, consumerShift, levelShift = 3, 6, 8, 12, 13
)

func (r rank) kind() Kind { return Kind(r >> kindShift & 3) }
func (r rank) level() int { return priority.Count - 1 - int(r>>levelShift) }

// lane is the queue for one rank of one group. Each lane has its own mode, so
// requests that the server can keep up with stay in order and patient while
// those below them are shed.
type lane struct {
	group   *Group
	rank    rank
	queue   lifo.Queue[*Request]
	route   *route        // that used it last
	latency time.Duration // of that route
	starts  int           // since the last review
	rate    float64       // of starts, a second
	used    time.Time
	cohorts cohorts
	stood   time.Time // when it last served the newest first
}

func (e *Engine) laneFor(r *Request, kind Kind) *lane {
	g, resource := r.group, slots
	if e.pacer.on {
		resource = cpu
	}
	key := rank(priority.Count-1-int(r.level))<<levelShift | rank(kind)<<kindShift
	if kind == Consumer {
		key |= 1 << consumerShift
	} else {
		key |= rank(g.tenants.tier(r.tenant))<<tenantShift | rank(g.routeUsage[resource].tier(r.route.mark))<<routeShift
	}
	if r.route.limited {
		key |= heldByLimit
	}
	if r.route.long() {
		key |= heldAsLong
	}
	if e.memory.hungry(r) {
		key |= heldByMemory
	}
	i, found := slices.BinarySearchFunc(e.lanes, key, func(l *lane, key rank) int {
		return cmp.Or(cmp.Compare(l.rank, key), cmp.Compare(l.group.index, g.index))
	})
	if !found {
		e.lanes = slices.Insert(e.lanes, i, e.newLane(r, key))
	}
	l := e.lanes[i]
	l.used, l.route, l.latency = e.lastActive, r.route, r.route.recent
	return l
}

// newLane returns a lane for the request. A route changes lanes when its cost or
// what it waits for does. That ends no overload, so the new lane stands if the old one did.
func (e *Engine) newLane(r *Request, key rank) *lane {
	l := &lane{group: r.group, rank: key}
	for _, old := range e.lanes {
		if old.route == r.route && old.rank>>kindShift == key>>kindShift && old.queue.Standing() {
			l.queue.Stand(e.lastActive, old.queue.Patience())
		}
	}
	return l
}

// startsAtOnce reports whether the limit, the ceiling and pacing all let an
// arrival start. Room is handed on as it appears, so it takes nobody's turn.
func (e *Engine) startsAtOnce(now time.Time, r *Request, l *lane) bool {
	return !e.enforcing() ||
		(r.group.admits(now, r) && e.belowCeiling() && !e.memory.holdsBack(now, r) && !e.outranked(l) && e.pacer.allows(now, r.route, e.pressure.CPUs))
}

func (e *Engine) belowCeiling() bool {
	if e.settings.MaxConcurrency == 0 || !e.enforcing() {
		return true
	}
	inFlight := 0
	for _, g := range e.groups {
		inFlight += g.inFlight + g.Untracked
	}
	return inFlight < e.settings.MaxConcurrency
}

// outranked reports whether a higher priority waits for the CPU that a start in
// this lane would take.
func (e *Engine) outranked(l *lane) bool {
	return e.enforcing() && l.rank.level() < e.pacer.waitingLevel
}

// enqueue queues a request, perhaps in the place of a lower one, or says why not.
func (e *Engine) enqueue(now time.Time, r *Request, l *lane) Reason {
	g := r.group
	g.noteWait(now, r.route)
	if l.rank.kind() != Consumer {
		if reason := r.verdict(now); reason != None {
			return reason
		}
		if reason := e.turnAway(now, r, l); reason != None {
			return reason
		}
		e.trim(now, g, e.maxQueue()-1)
	}
	r.charge()
	e.push(now, r, l)
	e.move(now, r, Waiting)
	if e.pacer.on && g.allows(r.route) && e.memory.fits(r) && e.belowCeiling() && e.pacer.leaveBehind(0) {
		e.driver.Hurry()
	}
	return None
}

func (e *Engine) push(since time.Time, r *Request, l *lane) {
	r.lane, r.entry.Value = l, r
	l.queue.Push(since, &r.entry)
	l.group.countWaiter(r, 1)
}

// turnAway refuses a newcomer that would only wait to be refused. That costs
// less now than later.
func (e *Engine) turnAway(now time.Time, r *Request, l *lane) (reason Reason) {
	switch g := l.group; {
	case l.cutsOff(now, r):
		return QueueTimeout // the policy is not told, just as of those that callers hold back
	case e.sheds(l) && !l.cohorts.ranked && float64(l.queue.Len()) >= minBacklog+l.rate*max(e.patience(l), e.laneLatency(l)).Seconds():
		reason = QueueTimeout
	case e.overfull(g, e.maxQueue()-1) != None && e.lowest(g).rank/heldByMemory <= l.rank/heldByMemory && !l.displaces(r):
		e.lostCohort(r, l)
		reason = e.overfull(g, e.maxQueue()-1)
	default:
		return None
	}
	l.queue.TurnAway()
	return reason
}

func (e *Engine) maxQueue() int { return cmp.Or(e.settings.MaxQueue, defaultMaxQueue) }

// overfull returns why a group must lose a waiter, if it may have keep, or None.
func (e *Engine) overfull(g *Group, keep int) Reason {
	switch waiting := g.waiting - g.consumers; {
	case waiting > 0 && waiting+g.followers > keep:
		return QueueFull
	case waiting > 0 && e.memory.queueFull():
		return Memory
	}
	return None
}

// trim drops a group's lowest waiters until it is not overfull.
func (e *Engine) trim(now time.Time, g *Group, keep int) {
	for reason := e.overfull(g, keep); reason != None; reason = e.overfull(g, keep) {
		e.drop(now, e.lowest(g).last(), reason)
	}
}

// lowest returns the group's last lane with a waiter that may be shed. There must be one.
func (e *Engine) lowest(g *Group) *lane {
	for _, l := range slices.Backward(e.lanes) {
		if l.group == g && l.queue.Len() > 0 && l.rank.kind() != Consumer {
			return l
		}
	}
	panic("engine: no waiter to shed")
}

// dispatch starts the waiters for which there is room.
func (e *Engine) dispatch(now time.Time) {
	for len(e.resuming) > 0 && e.belowCeiling() {
		e.move(now, e.resuming[0], Running)
	}
	for _, g := range e.groups {
		if g.freed {
			e.releaseFreed(now, g)
		}
	}
	for l := e.nextLane(now); l != nil; l = e.nextLane(now) {
		r := l.next()
		if reason := e.overdue(now, r); reason != None {
			e.drop(now, r, reason)
			continue
		}
		l.queue.Take(&r.entry)
		l.starts++
		l.started(waitedCredit)
		e.start(now, r)
		e.dequeued(now, r)
	}
}

func (e *Engine) stopResuming(r *Request) {
	i := slices.Index(e.resuming, r)
	e.resuming = slices.Delete(e.resuming, i, i+1)
	r.Owner.Wake()
}

// nextLane returns the lane whose turn it is, or nil. Under overload that goes by
// rank alone. Until then everything below Critical is served in order of arrival,
// as it would be without admission, and rank only breaks near ties. A High
// request's wait counts half as much again: it is ahead, but cannot starve others.
func (e *Engine) nextLane(now time.Time) (best *lane) {
	e.pacer.waitingLevel = 0
	if !e.belowCeiling() {
		return nil
	}
	var longest time.Duration
	for _, l := range e.lanes {
		if l.queue.Len() == 0 || (best != nil && (l.group.ranked || l.rank.kind() == Consumer)) || e.outranked(l) {
			continue
		}
		r, level := l.queue.Next().Value, l.rank.level()
		strict := l.group.ranked || level == priority.Critical.Index()
		switch waited := r.entry.Waited(now); {
		case e.enforcing() && (!l.group.admits(now, r) || e.memory.holdsBack(now, r)):
		case e.enforcing() && !e.pacer.allows(now, r.route, e.pressure.CPUs):
			if !strict {
				level = 0
			}
			if e.pacer.leaveBehind(level) {
				e.driver.Hurry()
			}
		case strict && best == nil:
			return l
		case best == nil || float64(waited) > nearTie*float64(longest):
			if best, longest = l, waited; level == priority.High.Index() {
				longest += waited / 2
			}
		}
	}
	return best
}

// releaseFreed moves the waiters of routes that the limit has let go to lanes
// that it does not hold up.
func (e *Engine) releaseFreed(now time.Time, g *Group) {
	g.freed = false
	var freed []*Request
	for _, l := range e.lanes {
		if l.group != g || l.rank&heldByLimit == 0 || l.queue.Len() == 0 {
			continue
		}
		for entry := l.queue.Newest(); entry != nil; entry = entry.Older() {
			if !entry.Value.route.limited {
				freed = append(freed, entry.Value)
			}
		}
	}
	for _, r := range slices.Backward(freed) {
		r.lane.queue.Take(&r.entry)
		g.countWaiter(r, -1)
		e.push(now.Add(-r.entry.Waited(now)), r, e.laneFor(r, r.lane.rank.kind()))
	}
}

// overdue returns the reason not to start a waiter whose turn has come, or None.
func (e *Engine) overdue(now time.Time, r *Request) Reason {
	if !e.enforcing() || r.lane.rank.kind() == Consumer {
		return None
	}
	left, waited := r.Due.Sub(now), r.entry.Waited(now)
	switch reason := r.verdict(now); {
	case reason != None:
		return reason
	case !r.Due.IsZero() && left < min(r.route.expects(r.group.crowd), waited):
		return QueueTimeout // the wait has taken the time that it needed
	case waited > e.patience(r.lane) && (!e.pacer.on || !e.sheds(r.lane)):
		return QueueTimeout // but a paced waiter had to sit out a round, and the CPU would idle
	}
	return None
}

// verdict applies the deadline rule to a request that has to wait.
func (r *Request) verdict(now time.Time) Reason {
	return [...]Reason{deadline.Viable: None, deadline.Doomed: Doomed, deadline.Expired: Expired}[deadline.Judge(now, r.Due, r.route.need())]
}

func (e *Engine) drop(now time.Time, r *Request, reason Reason) {
	l := r.lane
	if l.queue.Drop(now, &r.entry); e.pacer.flooded(now) {
		l.queue.Lose() // it had waited in the sockets too
	}
	l.leftTask(now, r)
	e.lostCohort(r, l)
	r.book(-1)
	e.move(now, r, Done)
	e.refuse(r, reason)
	e.dequeued(now, r)
}

func (e *Engine) dequeued(now time.Time, r *Request) {
	r.Waited = r.entry.Waited(now)
	r.group.countWaiter(r, -1)
	if r.lane.rank.kind() == Consumer {
		r.group.lastFetch = now
	}
	e.Waits.observe(r.Waited, int(r.weight))
	r.Owner.Wake()
}
