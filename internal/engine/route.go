package engine

import (
	"math"
	"time"
)

// route is what is known of one kind of request.
type route struct {
	name     string
	mark     mark // its place in a usage
	baseline baseline

	// Of its last few answers: the mean and the least latency, the mean latency above
	// the baseline while it is limited, and the mean crowd that they met.
	recent, quickest, delay time.Duration
	recentCrowd             float64
	lastDone                time.Time
	// answers in so many seconds; both fade with time.
	answers, seconds float64
	pausesLast       float64 // the share of its pauses that came when the work was all but done
	done             float64 // the work that it has finished, in seconds of baseline

	// starts and ends count its requests that have begun and ceased to load the server.
	starts, ends uint32
	newestDone   uint32 // the sequence number of the newest that has been answered
	atWork       int32  // its running requests, with those that they stand for
	waiting      int    // its requests in the queue

	hangUps  hangUps
	lastLost time.Time // when a request was last lost in the queue

	evidence evidence
	// The number of its last answers that were all late, and all far quicker than usual.
	lateRun, quickRun int
	// The slowest of its recent answers that were late and in order.
	lastLate    time.Time
	lateLatency time.Duration
	hangsUntil  time.Time // some of its requests are known to hang
	limited     bool      // the group's limit applies to it
	// tolerated is how many times the limit its requests at work may number before
	// the limit takes it back, once it has been freed.
	tolerated float64

	cost      time.Duration // of CPU in the round in which a request starts; 0 if unknown
	rounds    int           // that its cost has been learnt from
	inRound   int           // its requests that this round is put down to
	lastStart time.Time     // of a long request, while pacing

	footprint *footprint // nil without a memory allowance

	busy     time.Duration // the total time that its requests have been at work
	finished [OutcomeCount]uint64
	refused  uint64
	logged   [OutcomeCount]uint64 // finished, when its failures were last looked at
	failing  bool                 // as last logged
}

func (r *route) running() int { return int(r.starts - r.ends) }

// need returns how long the route takes even when quick, or 0 if that is not
// known. Unnamed requests may be of any kind, so theirs never is.
func (r *route) need() time.Duration {
	if r.name == "" || !r.baseline.known() {
		return 0
	}
	return max(min(r.baseline.mean, r.recent)-chance*r.baseline.deviation, 0)
}

// expects returns how long a request may take if it joins the given crowd. A queue
// behind the handler shrinks with the crowd.
func (r *route) expects(crowd int) time.Duration {
	latency := r.recent
	if share := float64(crowd+1) / r.recentCrowd; r.limited && share < 1 {
		latency = max(duration(latency.Seconds()*share), min(latency, r.baseline.mean))
	}
	return latency + latency/8 + chance*r.baseline.deviation
}

// withoutWait takes from a latency a long wait behind the handler, which even the
// quickest answers meet. It would make cheap requests look as dear as any.
func (r *route) withoutWait(latency time.Duration) time.Duration {
	if !r.limited || !r.baseline.known() {
		return latency
	}
	return min(max(latency-r.quickest, 0)+(1+maxStep)*r.baseline.typical, latency)
}

func (r *route) notePause(before, total time.Duration) {
	last := 0.0
	if (total-before)*few < total {
		last = 1
	}
	r.pausesLast += (last - r.pausesLast) / recentSamples
}

// answer updates the figures that follow the route's present state.
func (r *route) answer(now time.Time, request *Request, latency time.Duration) {
	if int32(request.sequence-r.newestDone) > 0 {
		r.newestDone = request.sequence
	}
	r.recent += (latency - r.recent) / time.Duration(min(r.baseline.samples+1, recentSamples))
	r.quickest = min(latency, r.quickest+(latency-r.quickest)/recentSamples)
	r.recentCrowd += (float64(request.crowd) - r.recentCrowd) / recentSamples
	if memory := rateMemory(r.baseline.mean); !r.lastDone.IsZero() {
		kept := smooth(1, 0, now.Sub(r.lastDone).Abs(), memory)
		r.answers, r.seconds = r.answers*kept+float64(request.weight), r.seconds*kept+(1-kept)*memory.Seconds()
	}
	r.lastDone = now
}

// rate returns the answers a second, as of the last one.
func (r *route) rate() float64 {
	return max(r.answers-1, 0) / max(r.seconds, r.baseline.mean.Seconds(), timerNoise.Seconds())
}

// smooth moves an average that has the given memory towards a value that has
// held for the time elapsed.
func smooth(average, value float64, elapsed, memory time.Duration) float64 {
	return value + (average-value)*math.Exp(-elapsed.Seconds()/memory.Seconds())
}

// rateMemory is how far back a rate looks, for work of the given latency.
func rateMemory(latency time.Duration) time.Duration { return max(rateLatencies*latency, moment) }

// usualCrowd is the crowd that keeps up the route's usual rate. One that is cheap
// beside the dearest adds little work, so its present latency counts.
func (r *route) usualCrowd(dearest time.Duration) float64 {
	if r.baseline.mean*outlier < dearest {
		return max(maxStep*r.baseline.rate*r.recent.Seconds(), 1)
	}
	return max(r.baseline.usual(), 1)
}
