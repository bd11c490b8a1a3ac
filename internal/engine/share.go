package engine

import (
	"math"
	"time"

	"github.com/headgate-go/headgate/priority"
)

// This file keeps replicas that share a bottleneck from outbidding each other.
//
// To one of them, a queue that the others fill looks like slower work: a higher
// limit always brings more throughput. Left to their trials, they would raise
// their limits until requests time out, and those that lost would have no room
// for their Critical requests.

// sharedPart is the part of the callers' patience that such a queue may take, and
// the part of a latency that a Critical request waits for a place in it.
const sharedPart = 4

// mayShare reports whether throughput has followed a tight limit, though answers are very slow.
func (l limiter) mayShare() bool { return l.tight && !l.failing && l.proven && l.slower > maxStep }

// giveWay replaces the limiter's next step if a queue takes too much of the callers'
// time, by the rule of FAST TCP: replicas that see the same delay come to the same
// limit. Only what latency has gained since its lowest counts as a queue, so slow
// work with room is left alone. A larger step down still stands, and the usual
// throughput is given up only when requests time out.
func (l limiter) giveWay(next limiter, f figures) limiter {
	bearable := max(l.least+(f.patience-l.least)/sharedPart, maxStep*l.least)
	if !l.mayShare() || !f.whole || f.demand != losses || f.timedOut > failing || f.slowdown()*(1-f.timedOut) <= bearable {
		return next
	}
	crowd := min(f.crowd, float64(l.limit))
	limit := crowd*max(bearable/f.slowdown(), 1.0/maxStep) + math.Sqrt(crowd)
	lower, safe := float64(next.limit) < limit, f.timedOut == 0
	retreats := l.state == Raising && next.limit < l.limit && safe
	if lower && retreats || limit < crowd && (lower || safe && f.throughput <= l.usual) {
		return next
	}
	l.before = figures{}
	return l.settle(limit, "more throughput would take too much of the callers' time")
}

// lends reports whether a waiter may start beyond the limit. The lower priorities
// of other replicas may be what fills the bottleneck.
func (g *Group) lends(now time.Time, r *Request) bool {
	return int(r.level) == priority.Critical.Index() && g.limiter.mayShare() && g.crowd < maxStep*g.limiter.limit &&
		g.latency > g.patience/sharedPart && r.lane.queue.LongestWait(now) > g.latency/sharedPart
}
