package engine

import (
	"math"
	"time"
)

// moments are a moving mean and variance.
type moments struct{ mean, variance float64 }

func (m *moments) add(sample float64, memory int) {
	before := sample - m.mean
	m.mean += before / float64(memory)
	m.variance += (before*(sample-m.mean) - m.variance) / float64(memory)
}

// baseline is a route's state when there is no queue behind the handler.
type baseline struct {
	samples int
	// Of the latency in seconds, and of its logarithm, which a rare slow case moves less.
	seconds, logarithm moments
	// These follow from them. Most latencies are near typical, few are above
	// threshold, and even the slow cases are seldom far above bound.
	mean, deviation, typical, threshold, bound time.Duration
	// The answers a second, and the requests at work on the route and in its group.
	rate, peers, groupPeers float64
}

func (b *baseline) known() bool { return b.samples >= minBaseline }

// work is the work in one answer, in seconds.
func (b *baseline) work() float64 { return max(b.seconds.mean, time.Microsecond.Seconds()) }

// usual is the route's usual throughput, in the unit of [figures].
func (b *baseline) usual() float64 { return b.rate * b.work() }

// late reports whether a latency is beyond what the work alone usually takes.
func (b *baseline) late(latency time.Duration) bool { return b.known() && latency > b.threshold }

// prompt reports whether a latency leaves no room for a wait.
func (b *baseline) prompt(latency time.Duration) bool { return latency <= b.typical+timerNoise/2 }

// learn adds a sample to moving averages that remember the given number of them.
func (b *baseline) learn(r *Request, latency time.Duration, memory int) {
	if b.samples++; b.known() {
		latency = min(latency, outlier*max(b.mean, timerNoise))
	}
	b.seconds.add(latency.Seconds(), memory)
	b.logarithm.add(math.Log((latency + timerNoise).Seconds()), memory)
	b.derive()
	b.learnLoad(r, memory)
}

func (b *baseline) learnLoad(r *Request, memory int) {
	load := float64(min(memory, r.samplesIn(loadLatencies)))
	b.rate += (float64(r.rate) - b.rate) / load
	b.peers += (float64(r.peers) - b.peers) / load
	b.groupPeers += (float64(r.groupPeers) - b.groupPeers) / load
}

// drift slowly follows a latency that has changed for good.
func (b *baseline) drift(r *Request, latency time.Duration) {
	b.scale(1 + (min(latency, b.bound).Seconds()/b.work()-1)/float64(r.samplesIn(baselineLatencies)))
	b.rate += (float64(r.rate) - b.rate) / float64(r.samplesIn(loadLatencies))
}

// scale changes the latency, and keeps its shape.
func (b *baseline) scale(factor float64) {
	before := b.work()
	b.seconds = moments{before * factor, b.seconds.variance * factor * factor}
	b.logarithm.mean += math.Log((b.work() + timerNoise.Seconds()) / (before + timerNoise.Seconds()))
	b.derive()
}

// Whatever the distribution, at most half of it lies a standard deviation above the mean.
func (b *baseline) derive() {
	b.mean, b.deviation = duration(b.seconds.mean), duration(math.Sqrt(b.seconds.variance))
	b.bound = b.mean + max(duration((headroom-1)*b.seconds.mean), b.deviation, timerNoise)
	b.typical = duration(math.Exp(b.logarithm.mean)) - timerNoise
	b.threshold = min(b.bound, duration(headroom*math.Exp(b.logarithm.mean+math.Sqrt(b.logarithm.variance))))
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// samplesIn returns the number of samples that span so many of the request's latencies.
func (r *Request) samplesIn(latencies int) int {
	return max(baselineSamples, latencies*int(r.peers/int32(r.weight)))
}

// teach passes an answer to its route's baseline, unless it may have waited behind the handler.
func (g *Group) teach(r *Request, latency time.Duration, late bool) {
	route, base := r.route, &r.route.baseline
	// Consumers crowd the handler from the start, so only their very first answers are used.
	consumer := route == g.routes[consumerRoute]
	if !base.known() {
		// The first requests to end are the quickest, so those that overtook others are left out.
		if consumer || r.sequence <= max(minBaseline, route.ends+1) || route.ends >= baselineSamples/2 {
			base.learn(r, latency, base.samples+1)
		}
		return
	}
	// The first requests to start meet the least queue, however late they end.
	early := !consumer && r.sequence <= baselineSamples/4 && base.samples < baselineSamples && r.peers > int32(r.weight)
	suspect := late && max(g.pooled.score, route.evidence.score) > enoughEvidence*2/3
	if route.quickRun++; latency*few > base.typical {
		route.quickRun = 0
	}
	switch {
	case route.quickRun >= latencySamples && !g.limiter.tight: // the work has become much quicker
		base.scale(route.recent.Seconds() / base.work())
	case route.quickRun > few: // it would be taken for spread
	case early && g.pooled.score < enoughEvidence:
		base.learn(r, latency, base.samples+1)
	case g.cpuDelay > 0: // the latency includes waits for a CPU, which may go on for good
		if !route.limited && !late {
			base.learnLoad(r, baselineSamples)
		}
	case !route.limited && !suspect:
		base.learn(r, latency, min(r.samplesIn(baselineLatencies), base.samples+1))
	case route.limited && !g.limiter.tight && g.held == 0 && g.crowd <= g.limiter.limit:
		base.drift(r, latency)
	}
}
