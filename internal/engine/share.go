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

// share overrules the limiter's next step if answers take too long, by the rule of
// FAST TCP: replicas that see the same delay come to the same limit. A larger step
// down still stands. Up to the usual throughput the work may really be
// slower, so that is given up only when requests time out.
func (g *Group) share(next limiter, f figures) limiter {
	l, latency := g.limiter, g.window.held/float64(f.ended)
	if !l.mayShare() || !f.whole || f.demand != losses || f.timedOut > failing || g.patience == 0 {
		return next
	}
	base, crowd := latency/f.slowdown(), min(f.crowd, float64(l.limit))
	bearable := max(base+(g.patience.Seconds()-base)/sharedPart, maxStep*base)
	limit := crowd*max(bearable/latency, 1.0/maxStep) + math.Sqrt(crowd)
	needless := float64(next.limit) < limit || (f.timedOut == 0 && f.throughput <= l.usual)
	full := l.state == Raising && next.limit < l.limit && f.timedOut == 0 // a higher limit has just gained nothing
	if latency <= bearable || (full && float64(next.limit) < limit) || (limit < crowd && needless) {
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
