package engine

import (
	"math"
	"time"

	"github.com/headgate-go/headgate/lifo"
	"github.com/headgate-go/headgate/priority"
)

const (
	// cohortScan bounds the waiters that one choice looks at. The cut-off keeps
	// the backlog short, so the rest have been passed over many times.
	cohortScan = 64
	// cohortWait is the number of latencies for which a shedding lane keeps a
	// waiter above the cut-off. Calls that a task makes side by side come in a
	// burst, and losing one wastes the others.
	cohortWait = 8
	// The cut-off answers to the losses of cutoffMemory, which is longer than
	// callers take to follow it, and to no fewer than cutoffSamples starts.
	cutoffMemory  = time.Second
	cutoffSamples = 64
	// A start lowers the cut-off by this part of what a loss raises it: a little if
	// it had to wait, so that there is always a backlog, and more if it did not.
	waitedCredit = 1.0 / 16
	promptCredit = 1.0 / 2
	// minShare of the cohorts is never cut off. The demand is estimated from them.
	minShare = 1.0 / 64
)

// cohorts is what a lane knows of the tasks that its requests belong to.
//
// While the lane stands it starts the highest cohort first, so the lowest are the
// ones that it loses. The cut-off follows those losses. A request below it is
// refused at once, and callers who are told of it do not send such requests.
type cohorts struct {
	// ranked is set while requests bring cohorts. Those that bring none are then
	// given one at random, so that they fare neither better nor worse.
	ranked   bool
	lastSeen time.Time

	// withheld is the share of the cohorts that lie below the cut-off.
	withheld float64
	// holds is set while the cut-off keeps the losses down. The lane's policy
	// would take that for the end of the overload, so it is not asked.
	holds bool

	starts, excess      float64 // since the last review; excess is losses less credits
	rate, trend         float64 // the same, a second
	lastFull, lastEased time.Time
}

// cutoff returns the lowest cohort that may wait.
func (c *cohorts) cutoff() priority.Cohort {
	return 1 + priority.Cohort(c.withheld*float64(priority.MaxCohort))
}

// rankByCohort gives an arrival its cohort and its part in the demand.
func (e *Engine) rankByCohort(now time.Time, r *Request, l *lane) {
	c := &l.cohorts
	switch {
	case l.rank.kind() == Consumer:
	case r.cohort != 0:
		c.ranked, c.lastSeen = true, now
	case c.ranked:
		r.cohort = 1 + priority.Cohort(e.random.IntN(int(priority.MaxCohort)))
	}
	// Cohorts are spread evenly, so those above the cut-off stand for those that
	// callers hold back. The one at the cut-off may be a single heavy user.
	switch cutoff := c.cutoff(); {
	case cutoff == 1 || r.cohort == cutoff:
		r.demand = r.weight
	case r.cohort > cutoff:
		r.demand = r.weight * float32(priority.MaxCohort-1) / float32(priority.MaxCohort-cutoff)
	}
}

// cutsOff reports whether the lane refuses a request that would have to wait.
func (l *lane) cutsOff(now time.Time, r *Request) bool {
	l.cohorts.lastFull = now
	return r.cohort != 0 && r.cohort < l.cohorts.cutoff()
}

// advertise returns the cut-off for a request's caller: 0 if the engine is not
// holding back such requests, and 1 if it is but cuts none off. A caller cannot
// tell one tenant's calls from another's, so their cut-offs stay here.
func (e *Engine) advertise(r *Request, l *lane) priority.Cohort {
	switch {
	case !e.enforcing() || (!r.route.limited && !e.pacer.on && e.settings.MaxConcurrency == 0):
		return 0
	case r.tenant != mark{}:
		return 1
	}
	return l.cohorts.cutoff()
}

// next returns the waiter whose turn it is.
func (l *lane) next() *Request {
	best := l.queue.Next()
	if l.cohorts.ranked && l.queue.Standing() {
		for entry, n := best.Older(), 1; entry != nil && n < cohortScan; entry, n = entry.Older(), n+1 {
			if entry.Value.cohort > best.Value.cohort {
				best = entry
			}
		}
	}
	return best.Value
}

// last returns the waiter to give up first when the queue is full.
func (l *lane) last() *Request {
	worst := l.queue.Oldest()
	if l.cohorts.ranked && l.queue.Standing() {
		for entry, n := worst.Newer(), 1; entry != nil && n < cohortScan; entry, n = entry.Newer(), n+1 {
			if entry.Value.cohort < worst.Value.cohort {
				worst = entry
			}
		}
	}
	return worst.Value
}

// patience lengthens the short patience of a shedding lane, within half of the
// wait at which callers were being lost.
func (c *cohorts) patience(short, latency, callers time.Duration) time.Duration {
	if !c.ranked {
		return short
	}
	return max(short, min(cohortWait*max(short, latency), callers/2))
}

// displaces reports whether a newcomer may take a waiter's place in a full queue.
func (l *lane) displaces(r *Request) bool {
	return l.queue.Standing() && l.queue.Len() > 0 && (r.cohort == 0 || r.cohort >= l.last().cohort)
}

// started lowers the cut-off for a request that the lane has started.
func (l *lane) started(credit float64) {
	if c := &l.cohorts; c.ranked {
		c.starts, c.excess = c.starts+1, c.excess-credit
		if c.withheld > 0 {
			l.moveCutoff(-credit)
		}
	}
}

// lostCohort raises the cut-off for a request that a shedding lane has lost. It
// never passes that request's cohort, which may be all of the load.
func (e *Engine) lostCohort(r *Request, l *lane) {
	c := &l.cohorts
	if !c.ranked || !e.sheds(l) || r.cohort < c.cutoff() {
		return
	}
	if c.excess++; r.cohort > c.cutoff() {
		l.moveCutoff(1)
		c.withheld = min(c.withheld, (float64(r.cohort)-0.5)/float64(priority.MaxCohort))
	}
}

// moveCutoff changes the share that is let in by the part of the recent starts
// that so many requests are.
func (l *lane) moveCutoff(requests float64) {
	c := &l.cohorts
	share := (1 - c.withheld) * math.Exp(-requests/max(c.rate*l.cutoffMemory().Seconds(), cutoffSamples))
	c.withheld = 1 - min(max(share, minShare), 1)
}

func (l *lane) cutoffMemory() time.Duration { return max(cutoffMemory, 2*cohortWait*l.latency) }

// reviewCohorts lifts a cut-off that is no longer needed, and decides whether it holds.
//
// Workers that replace each refused call at once keep up the losses at any
// cut-off. It then does not hold, and the lane's policy finds that they can wait.
func (l *lane) reviewCohorts(now time.Time, elapsed time.Duration) {
	c, memory := &l.cohorts, l.cutoffMemory()
	if !c.ranked {
		return
	}
	c.rate = smooth(c.rate, c.starts/elapsed.Seconds(), elapsed, memory)
	c.trend = smooth(c.trend, c.excess/elapsed.Seconds(), elapsed, memory/4)
	c.starts, c.excess = 0, 0
	if l.queue.Len() > 0 {
		c.lastFull = now
	}
	if !l.queue.Standing() || now.Sub(c.lastFull) > memory {
		c.withheld = 0
	}
	if c.trend < 0 || c.withheld == 0 {
		c.lastEased = now
	}
	c.holds = c.cutoff() > 1 && now.Sub(c.lastEased) < 4*memory && (c.holds || l.queue.Mode() == lifo.Shedding)
	if now.Sub(c.lastSeen) > 4*memory {
		*c = cohorts{}
	}
}

// ownLatency is a request's latency without the queueing in dependencies that
// limit their own load. They know their capacity and see all their callers, so a
// second limit here would only hide the demand from them.
func (r *Request) ownLatency(held time.Duration) time.Duration {
	if r.HeldUp == 0 || !r.route.baseline.known() {
		return held
	}
	return max(held-r.HeldUp, min(held, r.route.baseline.mean))
}
