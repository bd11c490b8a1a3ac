package engine

import (
	"math"
	"time"
)

// baseline is a route's latency when there is no queue behind the handler.
type baseline struct {
	samples  int
	mean     time.Duration
	variance float64 // in seconds squared
}

func (b *baseline) known() bool { return b.samples >= minBaseline }

func (b *baseline) deviation() time.Duration {
	return time.Duration(math.Sqrt(b.variance) * float64(time.Second))
}

// learn adds a sample to moving averages that remember the given number of them.
func (b *baseline) learn(latency time.Duration, memory int) {
	if b.samples++; b.known() {
		latency = min(latency, outlier*max(b.mean, timerNoise))
	}
	before := (latency - b.mean).Seconds()
	b.mean += (latency - b.mean) / time.Duration(memory)
	b.variance += (before*(latency-b.mean).Seconds() - b.variance) / float64(memory)
}

// drift follows a latency that has changed for good, and keeps its shape.
func (b *baseline) drift(latency time.Duration, memory int) {
	mean := b.mean + (min(latency, outlier*b.mean)-b.mean)/time.Duration(memory)
	b.mean, b.variance = mean, b.variance*math.Pow(float64(mean)/float64(max(b.mean, 1)), 2)
}

// late reports whether a latency is beyond what the work alone usually takes.
// Whatever the distribution, at most half of it lies a standard deviation above the mean.
func (b *baseline) late(latency time.Duration) bool {
	return b.known() && latency > b.bound()
}

func (b *baseline) bound() time.Duration { return b.mean + max(b.mean*3/10, b.deviation(), timerNoise) }

// route is what is known of one kind of request.
type route struct {
	name               string
	mark               mark // its place in a usage
	baseline           baseline
	recent             time.Duration // the mean latency of the last few answers
	lastDone, lastLate time.Time     // its last answer, and its last witness to a queue
	delay              time.Duration // its recent latency above the baseline, while it is limited
	lateLatency        time.Duration // of the witness at lastLate
	// answers in so many seconds; both fade with time.
	answers, seconds float64

	// starts and ends count its requests that have begun and ceased to load the server.
	starts, ends uint32
	newestDone   uint32 // the sequence number of the newest that has been answered
	waiting      int    // its requests in the queue
	evidence     evidence
	limited      bool // the group's limit applies to it
	// tolerated is how many of its requests may be at work before the limit
	// takes it back, once it has been freed.
	tolerated float64

	cost      time.Duration // of CPU in the round in which a request starts; 0 if unknown
	rounds    int           // that its cost has been learnt from
	inRound   int           // its starts in this round
	lastStart time.Time     // of a long request, while pacing

	footprint *footprint // nil without a memory allowance

	busy     time.Duration // the total time that its requests have been at work
	finished [OutcomeCount]uint64
	refused  uint64
}

func (r *route) running() int { return int(r.starts - r.ends) }

// need returns how long the route takes even when quick, or 0 if that is not
// known. Unnamed requests may be of any kind, so theirs never is.
func (r *route) need() time.Duration {
	if r.name == "" || !r.baseline.known() {
		return 0
	}
	return max(min(r.baseline.mean, r.recent)-2*r.baseline.deviation(), 0)
}

// answer updates the figures that follow the route's present state.
func (r *route) answer(now time.Time, request *Request, latency time.Duration) {
	if int32(request.sequence-r.newestDone) > 0 {
		r.newestDone = request.sequence
	}
	r.recent += (latency - r.recent) / time.Duration(min(r.baseline.samples+1, recentSamples))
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
