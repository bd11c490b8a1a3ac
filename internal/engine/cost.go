package engine

import (
	"cmp"
	"slices"
	"time"
)

// This file learns what each route costs in CPU, from the lengths of paced rounds.
// A round is put down to the requests that started in it or, if handlers compute
// last, to those that ended.

func (r *route) cpuCost() time.Duration {
	cost := cmp.Or(r.cost, firstCost)
	if r.baseline.known() {
		cost = min(cost, max(r.baseline.mean, r.recent))
	}
	return max(cost, minCost)
}

// long reports whether one request is more than a round's budget. It may go on
// computing through later rounds.
func (r *route) long() bool { return r.cpuCost() > shortRound }

// unknown stands in for the latency of a route that has yet to answer.
func (r *route) unknown() time.Duration {
	if r.baseline.samples == 0 {
		return pause
	}
	return 0
}

// end counts n requests that have done their work.
func (p *pacer) end(r *route, n int) {
	if !p.on {
		return
	}
	if p.ends, p.lastEnded = p.ends+n, r; p.computesLast {
		p.blame(r, n)
	} else {
		p.repaid += r.cpuCost() * time.Duration(n)
	}
}

func (p *pacer) blame(r *route, n int) {
	if r.inRound == 0 {
		p.routes = append(p.routes, r)
	}
	r.inRound += n
}

func (p *pacer) clear() []*route {
	for _, r := range p.routes {
		r.inRound = 0
	}
	return p.routes[:0]
}

// blamed returns the cost of the requests that the round is put down to.
func (p *pacer) blamed() (cost time.Duration) {
	for _, r := range p.routes {
		cost += r.cpuCost() * time.Duration(r.inRound)
	}
	return cost
}

// placeWork decides from a long round whether handlers compute last: whether a clump of
// ends, and not its starts, explains it. Other work may be the cause instead, unless each
// end would be short or the round is too long for a busy goroutine.
func (p *pacer) placeWork(took time.Duration, cpus int) {
	unexplained, surplus := (p.busy-p.background)*time.Duration(cpus), p.ends-2*p.starts
	switch {
	case took <= timeSlice:
	case slices.ContainsFunc(p.longRoutes, func(r *route) bool { return r != p.lastEnded }):
		p.computesLast, p.debt = false, 0
	case p.computesLast:
		if len(p.longRoutes) == 0 && time.Duration(p.ends)*shortRound < unexplained {
			p.computesLast, p.debt = false, 0
		}
	case surplus < few*(cpus+1):
	case p.busy > p.background+timeSlice && time.Duration(surplus)*shortRound > unexplained:
		p.computesLast = true
	case p.busy > maxStep*longRound:
		p.computesLast, p.lastEnded.cost = true, unexplained/time.Duration(p.ends)
	}
}

// learn shares the CPU time of a round among its routes, in proportion to their
// present costs. Other work can only lengthen a round, so a cost that has been
// measured falls faster than it rises. A round that may have left CPUs idle
// cannot show that one is too high, nor time that may have gone on reading
// that one is too low.
func (p *pacer) learn(took, reading time.Duration, cpus int) {
	others, charged := p.background, p.blamed()
	if p.longStarts > 0 {
		others = min(others, p.usual) // the rest is the work of the long requests themselves
	}
	used := max(took-others, 0) * time.Duration(cpus)
	switch full := cpus == 1 || p.short || took > shortRound; {
	case charged == 0 || took >= pause && !p.computesLast:
		return
	case p.computesLast && took <= shortRound:
		p.sink(charged/time.Duration(cpus), moment)
		return
	case !p.computesLast && used < charged && p.debt > p.repaid:
		p.sink(charged/time.Duration(cpus), longRound)
		return
	case used < charged && !full:
		return
	}
	used = max(used-reading*time.Duration(cpus), min(used, charged))
	for _, r := range p.routes {
		rise := 1 + tolerance
		if r.rounds++; r.rounds <= 2 || p.computesLast && took > longRound || p.short && r.cpuCost()*time.Duration(r.inRound) >= shortRound/2 {
			rise = maxCostStep
		}
		if len(p.longRoutes) > 0 && !r.long() && r.baseline.known() && r.cpuCost() >= firstCost {
			rise = 1 // the time is more likely theirs
		}
		r.cost = time.Duration(float64(r.cpuCost()) * min((1+float64(used)/float64(charged))/2, rise))
		r.cost = min(r.cost, duration(float64(cpus)/max(r.rate(), 1))) // or it could not have been answered so often
	}
}

// sink lowers costs slowly, when starts are spread too thinly to make a round long
// and so to show what they cost.
func (p *pacer) sink(elapsed, memory time.Duration) {
	for _, r := range p.routes {
		r.cost = duration(smooth(r.cpuCost().Seconds(), 0, elapsed, memory))
	}
}
