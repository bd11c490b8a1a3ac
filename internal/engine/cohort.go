package engine

import (
	"math"
	"time"

	"github.com/headgate-go/headgate/priority"
)

const (
	// cohortScan bounds the waiters that one choice looks at. The cut-off keeps
	// the backlog short, so the rest have been passed over many times.
	cohortScan = 64
	// maxBurst bounds the turns that one cohort takes ahead of higher ones.
	maxBurst = 16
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
	waitedCredit = 1.0 / 32
	promptCredit = 1.0 / 4
	// The share that is let in grows by a factor of e this many times in one memory:
	// during a probe, and once nobody has waited for that long.
	probeSpeed = 2
	idleSpeed  = 16
	// A probe that loses this share of one memory's starts has found an overload.
	probeLoss = 1.0 / 16
	// The time between probes, in memories, doubles from the first to the last.
	firstProbe, lastProbe = 4, 16
	// A lane goes back to newest first when no request has brought a cohort for this long.
	lapseMemories = 4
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
	serving  priority.Cohort // of the last waiters to have their turn
	run      int             // how many of those there were

	// withheld is the share of the cohorts that lie below the cut-off.
	withheld float64
	probing  bool
	passed   bool      // the probe found no overload, and the oldest waiters are being served
	lost     float64   // waiters, since the probe began
	before   float64   // withheld, when the probe began
	backlog  float64   // when the probe had lifted the cut-off
	probes   int       // that have found an overload
	since    time.Time // when the cut-off was imposed or last probed

	starts, rate float64   // since the last review, and a second
	lastFull     time.Time // when a request last had to wait
}

// holds reports whether the cut-off decides how the lane is served. The lane's
// policy is then not asked: it would take the lack of losses for the end of the overload.
func (c *cohorts) holds() bool { return c.probing || c.cutoff() > 1 }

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
		if !c.ranked {
			c.since, c.lastFull = now, now
		}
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
	case !e.enforcing() || (!r.route.limited && !e.pacer.on && r.group.waiting == 0):
		return 0
	case r.tenant != mark{}:
		return 1
	}
	return l.cohorts.cutoff()
}

// next returns the waiter whose turn it is.
func (l *lane) next() *Request {
	if l.cohorts.passed {
		return l.queue.Oldest().Value // so that no long wait is left over to turn the lane round again
	}
	best, c := l.queue.Next(), &l.cohorts
	if c.ranked && l.queue.Standing() {
		for entry, n := best.Older(), 1; entry != nil && n < cohortScan; entry, n = entry.Older(), n+1 {
			if c.order(entry.Value) > c.order(best.Value) {
				best = entry
			}
		}
		if c.run++; best.Value.cohort != c.serving {
			c.serving, c.run = best.Value.cohort, 1
		}
	}
	return best.Value
}

// order is a waiter's cohort, but puts first the rest of a burst that has begun:
// if a higher cohort broke in, the calls that were served might be wasted.
func (c *cohorts) order(r *Request) priority.Cohort {
	if r.cohort == c.serving && c.run < maxBurst {
		return priority.MaxCohort + 1
	}
	return r.cohort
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

// patience lengthens the short patience of a shedding lane.
func (c *cohorts) patience(short, latency time.Duration) time.Duration {
	if !c.ranked {
		return short
	}
	return cohortWait * max(short, latency)
}

// displaces reports whether a newcomer may take a waiter's place in a full queue.
func (l *lane) displaces(r *Request) bool {
	return l.queue.Standing() && l.queue.Len() > 0 && (r.cohort == 0 || r.cohort >= l.last().cohort)
}

// started lowers the cut-off for a request that the lane has started.
func (l *lane) started(credit float64) {
	if c := &l.cohorts; c.ranked {
		if c.starts++; c.withheld > 0 {
			c.scale(credit / l.recentStarts())
		}
	}
}

// leftTask counts a loss that the lane's queue puts down to an impatient caller,
// because others have waited longer. The call may be a task's last, whose time the
// earlier ones have used: a queue that serves every first call can fail every task.
func (l *lane) leftTask(now time.Time, r *Request) {
	waited := r.entry.Waited(now)
	if l.cohorts.ranked && !l.queue.Standing() && waited > l.latency/2 && waited < l.queue.LongestWait(now) {
		l.queue.Lose()
	}
}

// lostCohort raises the cut-off for a request that a shedding lane has lost. It
// never passes that request's cohort, which may be all of the load.
func (e *Engine) lostCohort(r *Request, l *lane) {
	c := &l.cohorts
	if r.entry.Waited(c.lastFull) < l.cutoffMemory() {
		c.lost++ // an overload of callers who wait longer shows in the backlog
	}
	if c.ranked && e.sheds(l) && r.cohort > c.cutoff() {
		c.scale(-1 / l.recentStarts())
		c.withheld = min(c.withheld, (float64(r.cohort)-0.5)/float64(priority.MaxCohort))
	}
}

// scale multiplies the share that is let in by e to the given power.
func (c *cohorts) scale(power float64) {
	c.withheld = 1 - min(max((1-c.withheld)*math.Exp(power), minShare), 1)
}

func (l *lane) recentStarts() float64 {
	return max(l.cohorts.rate*l.cutoffMemory().Seconds(), cutoffSamples)
}

func (l *lane) cutoffMemory() time.Duration { return max(cutoffMemory, 2*cohortWait*l.latency) }

// reviewCohorts lowers a cut-off that may no longer be needed.
func (l *lane) reviewCohorts(now time.Time, elapsed time.Duration) {
	c, memory := &l.cohorts, l.cutoffMemory()
	if !c.ranked {
		return
	}
	c.rate, c.starts = smooth(c.rate, c.starts/elapsed.Seconds(), elapsed, memory), 0
	if l.queue.Len() > 0 {
		c.lastFull = now
	}
	// While nobody has to wait the cut-off falls ever faster: by chance it hardly
	// moves, and after an overload it is gone within the memory.
	speed := idleSpeed * float64(now.Sub(c.lastFull)) / float64(memory)
	switch {
	case !l.queue.Standing() || now.Sub(c.lastSeen) > lapseMemories*memory:
		*c = cohorts{ranked: now.Sub(c.lastSeen) <= lapseMemories*memory, lastSeen: c.lastSeen, lastFull: now, since: now, rate: c.rate}
	case c.probing:
		speed += l.probeCutoff(now, memory)
	case c.cutoff() == 1 && now.Sub(c.since) < memory:
		c.since = now
	case c.cutoff() == 1, now.Sub(c.since) > time.Duration(min(firstProbe<<c.probes, lastProbe))*memory:
		c.probing, c.before, c.since, c.backlog, c.lost = true, c.withheld, now, float64(l.queue.Len()), 0
	}
	c.scale(speed * float64(elapsed) / float64(memory))
}

// probeCutoff returns the speed at which a probe lowers the cut-off, or ends it.
//
// A refused worker sends its next call at once, so a fixed number of them look
// like an overload at any cut-off. A probe therefore lets everyone wait, lowers the
// cut-off, and leaves it off for one memory. An overload builds a backlog or loses
// callers in that time, and workers do not.
func (l *lane) probeCutoff(now time.Time, memory time.Duration) (speed float64) {
	c, backlog := &l.cohorts, float64(l.queue.Len())
	starts, lifted := c.rate*memory.Seconds(), now.Sub(c.since)
	long := backlog > minBacklog+min(c.rate*l.queue.Patience().Seconds()*2/3, starts/2)
	grown := lifted > memory && backlog > c.backlog+chance*math.Sqrt(2*starts)
	switch {
	case c.passed && lifted > memory+memory/2:
		c.probing, c.passed, c.probes = false, false, 0
		l.queue.Relax(now)
	case c.passed:
	case long, grown, c.lost > minBacklog+starts*probeLoss:
		c.withheld, c.probing, c.since = c.before, false, now
		c.probes = min(c.probes+1, lastProbe)
	case c.cutoff() > 1:
		c.since, c.backlog = now, backlog
		return probeSpeed
	default:
		c.passed = lifted > memory
	}
	return 0
}

// heldUp is the share of their time that a group's requests have lately spent in
// dependencies that limit their own load.
type heldUp float64

// mostly reports whether timeouts and a lack of capacity are those dependencies'.
// Of one request it cannot be known until it ends.
func (h heldUp) mostly() bool { return h > 0.75 }

// ownLatency is a request's latency without the queueing in dependencies that
// limit their own load. They know their capacity and see all their callers, so a
// second limit here would only hide the demand from them.
func (r *Request) ownLatency(held time.Duration) time.Duration {
	if share := &r.group.load.heldUp; held > timerNoise {
		*share += (heldUp(min(r.HeldUp, held))/heldUp(held) - *share) / recentSamples
	}
	if r.HeldUp == 0 || !r.route.baseline.known() {
		return held
	}
	return max(held-r.HeldUp, min(held, r.route.baseline.typical))
}
