package engine

import (
	"math"
	"time"
)

// progress counts the work that has been finished, in seconds of baseline.
type progress struct {
	useful float64
	// stale is of requests that were lost for the sake of an earlier limit or of
	// the queue. The server may have done it, or not.
	stale float64
}

// progress returns that of the limited routes. For a request that started before
// its route was limited, only that route counts.
func (r *Request) progress() progress {
	if r.underLimit {
		return r.group.done
	}
	return progress{useful: r.route.done}
}

// credit counts a request's work as done. One that failed in time has used the server
// too. One that has hung is no part of the crowd, so neither is its work.
func (g *Group) credit(r *Request, work float64) {
	work *= float64(r.weight)
	if r.route.done += work; r.route.limited && !r.hung {
		g.done.useful += work
	}
}

// window sums up the requests that have ended under one limit.
type window struct {
	// It opens once the requests that a change of limit has disturbed are gone.
	opened  time.Time
	skipped int
	backlog bool
	// netLosses grows while over three requests in four outlast their callers, skipped or not.
	netLosses int

	ended, answers, timeouts, crowd int
	// unhindered counts the requests that found room at once, and shed those that found none.
	unhindered, shed int
	urgency          float64 // sums the inverse of their callers' patience, where that is known
	// held sums the requests' times at work, and done the progress during each of those times.
	held float64
	done progress
	// These sum the answers' baselines, with their squares and variances.
	baseline, squares, variance float64
	// excess is the last latency less its baseline, and jumps sums the squares of its changes.
	excess, jumps float64
}

func (w *window) add(r *Request, held time.Duration) {
	now := r.progress()
	if r.route == r.group.routes[consumerRoute] {
		// A clump of consumers starts when the last has ended, and each would see half of its own.
		now.useful = r.done.useful + float64(r.crowd)*r.route.baseline.work()
	}
	w.ended++
	w.crowd, w.held = w.crowd+int(r.crowd), w.held+max(held-r.unseen, time.Microsecond).Seconds()
	w.done.useful += now.useful - r.done.useful
	w.done.stale += now.stale - r.done.stale
	if patience := r.patience(r.started.Add(-r.Waited)); patience > 0 {
		w.urgency += 1 / patience.Seconds()
	}
}

func (w *window) addAnswer(r *Request, latency time.Duration) {
	w.add(r, latency)
	work := r.route.baseline.work()
	excess := latency.Seconds() - work
	if w.answers > 0 {
		w.jumps += (excess - w.excess) * (excess - w.excess)
	}
	w.answers, w.excess = w.answers+1, excess
	w.baseline, w.squares, w.variance = w.baseline+work, w.squares+work*work, w.variance+r.route.baseline.seconds.variance
}

// noise returns the relative standard error of the throughput.
func (w *window) noise(f figures) float64 {
	if w.answers == 0 {
		return 0
	}
	n, squared := float64(w.answers), w.baseline*w.baseline
	// A baseline's variance may include waits that are absent now. The jumps between
	// neighbours bound the work's with room to spare, unless it has rare slow cases.
	work := w.variance / squared
	if work*n < unevenWork {
		work = min(work, 2*w.jumps/squared)
	}
	// The mix of routes matters only for the work that is unfinished at either end.
	mix := (w.squares/squared - 1/n) * min(f.throughput/n, 1)
	variance := max(work+mix+f.timedOut/n, 0) * (1 + min(f.crowd/n, 1))
	return math.Sqrt(variance) + w.done.stale/2/(w.done.useful+w.done.stale)
}

// figures is what a window says of the server at one concurrency.
type figures struct {
	ended int
	// whole says that the window is long enough to be typical.
	whole bool
	// crowd is the mean number at work when a request started.
	crowd float64
	// throughput is in seconds of baseline a second, so that the mix of routes does
	// not move it. It is also the crowd that would do that work with no queue.
	throughput, noise float64
	// lost is the share of the requests that outlasted their callers. TimedOut leaves
	// out those that would have been in time, had they not queued first.
	lost, timedOut float64
	// patience is the slowdown at which callers leave; it is infinite if that is not known.
	patience float64
	// backlog says that enough requests waited to fill a higher limit, binding that the
	// limit was what set the crowd, and slack that it was the demand.
	backlog, binding, slack bool
	demand
}

// demand says how far the requests outrun the limit.
type demand uint8

const (
	absorbed  demand = iota
	longQueue        // they wait so long that a trial adds little to it
	losses
)

// slowdown is the latency over the baseline, by Little's law.
func (f figures) slowdown() float64 { return f.crowd / f.throughput }

// precise reports whether more requests would add little.
func (f figures) precise() bool { return f.noise <= precision || f.ended >= maxWindow }

// outweighs reports whether more requests would add little to a comparison with a noisier window.
func (f figures) outweighs(other figures) bool { return f.noise*probe < other.noise }

// pressed reports whether callers have too little time left for a higher limit.
func (f figures) pressed() bool { return maxStep*f.slowdown() > f.patience }

// swamped reports whether most requests timed out.
func (f figures) swamped() bool { return 2*f.timedOut > 1 }

// step is a factor for the limit whose effect would stand out from the noise.
func (f figures) step() float64 { return min(probe*(1+chance*f.noise), maxStep) }

// with returns f, with a throughput that draws on another window as well.
func (f figures) with(other figures) figures {
	share := float64(other.ended) / float64(f.ended+other.ended)
	f.throughput += (other.throughput - f.throughput) * share
	f.noise, f.ended = math.Hypot(f.noise*(1-share), other.noise*share), min(f.ended+other.ended, 4*maxWindow)
	return f
}

// figures measures throughput over the lives of the requests. Unlike a count over
// a fixed time, that does not suffer when requests end in clumps. Unlike their
// mean latency, it does not depend on which of them the bottleneck picks first.
func (g *Group) figures(now time.Time) figures {
	w, limit := &g.window, g.limiter.limit
	f := figures{ended: w.ended, throughput: (w.done.useful + w.done.stale/2) / w.held, demand: g.demand(now)}
	f.crowd, f.timedOut = float64(w.crowd)/float64(f.ended), float64(w.timeouts)/float64(max(w.timeouts+w.answers, 1))
	f.lost = 1 - float64(w.answers)/float64(f.ended)
	f.patience = f.slowdown() * float64(f.ended*f.ended) / w.held / w.urgency
	f.backlog = w.backlog || f.demand == losses
	held := 2*few*w.unhindered <= f.ended || g.held >= limit || float64(w.shed) > worthwhile*float64(f.ended)
	over := f.crowd >= float64(limit)*(1+tolerance)
	f.binding, f.slack = held && !over, !held && !over && !f.swamped()

	// Every slot has to be heard, since requests that start together are alike,
	// and so has each route that holds a fair part of them.
	f.whole = f.ended >= limit
	for r := range g.limitedRoutes {
		f.whole = f.whole && (r.running()*few < g.crowd || now.Sub(w.opened) >= r.recent)
	}
	if f.noise = w.noise(f); !f.whole {
		f.noise = max(f.noise, tolerance/chance)
	}
	return f
}

// fills reports whether a request met about as large a crowd as the limit allows.
func (g *Group) fills(r *Request) bool { return float64(r.crowd)*headroom >= float64(g.limiter.limit) }

// swampedBelowLimit reports whether most callers keep being lost although the limit holds
// nobody back. Their timeouts then bound the crowd, which may never fill the limit.
func (g *Group) swampedBelowLimit(now time.Time) bool {
	return g.window.netLosses > few*minWindow && g.unused(now)
}

// counts reports whether a request that ends belongs in the window. It must have
// started under this limit, or before the first. Under a tight limit the window
// opens when every slot has turned over.
func (g *Group) counts(now time.Time, r *Request) bool {
	w, current := &g.window, r.epoch == g.epoch
	if w.skipped++; current && r.Waited == 0 && int(r.crowd) < g.limiter.limit {
		w.unhindered++
	}
	if w.netLosses++; !r.lost {
		w.netLosses = max(w.netLosses-few, 0)
	}
	if (!g.fills(r) && !g.swampedBelowLimit(now)) || (!current && (r.underLimit || g.limiter.state != Cautious)) {
		return false
	}
	if w.opened.IsZero() && (!g.limiter.tight || w.skipped >= g.limiter.limit || r.lost) {
		w.opened = now
	}
	return !w.opened.IsZero()
}

// noteBacklog records that so many requests wait for the limit.
func (g *Group) noteBacklog(waiters int) {
	g.window.backlog = g.window.backlog || float64(waiters) >= (probe-1)*float64(g.limiter.limit)
}

// conclude shows the limiter the window, each time that it has grown enough.
func (g *Group) conclude(now time.Time, enforcing bool) {
	w := &g.window
	if w.ended%minWindow != 0 || w.timeouts > 0 && now.Sub(w.opened) < TickEvery {
		return // each tick finds a clump of timeouts
	}
	if g.noteBacklog(g.held); !enforcing {
		g.set(g.limiter)
		return
	}
	f := g.figures(now)
	if next, used := g.limiter.step(f); used {
		g.measured = f
		g.set(next)
	}
}

// set replaces the limiter, and starts a new window.
func (g *Group) set(next limiter) {
	same := next.limit == g.limiter.limit
	if !same {
		g.epoch++
	}
	if !next.failing && (next.limit < g.limiter.limit || g.limiter.failing) {
		for _, r := range g.routes {
			r.delay = 0
		}
	}
	g.limiter, g.window = next, window{}
	if same {
		g.window.skipped = next.limit
	}
}
