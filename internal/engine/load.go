package engine

import "time"

// load estimates a group's offered load over its capacity.
type load struct {
	// Requests since the last update. Demand includes those refused for lack of capacity.
	demand, admitted, answered float64

	offered, served, capacity float64       // a second
	capacityAge               time.Duration // since the group was last full
	ratio                     float64
	swamped                   bool // it is overloaded although nothing is refused
	heldUp                    heldUp
}

// offer counts demand. Retries are an effect of the overload: more capacity
// would not have to serve them.
func (l *load) offer(r *Request) {
	if !r.retry {
		l.demand += float64(r.demand)
	}
}

func (l *load) update(elapsed time.Duration, cpuUse float64, standing, swamped bool) {
	served := l.admitted
	if l.swamped = swamped; swamped {
		served = l.answered
	}
	l.offered = smooth(l.offered, l.demand/elapsed.Seconds(), elapsed, loadMemory)
	l.served = smooth(l.served, served/elapsed.Seconds(), elapsed, loadMemory)
	l.demand, l.admitted, l.answered = 0, 0, 0

	l.capacityAge += min(elapsed, capacityMemory)
	l.ratio = min(cpuUse, 1)
	switch {
	case l.heldUp.mostly():
		l.capacity = 0 // it is a dependency that is full
	case standing || swamped:
		l.capacity, l.capacityAge, l.ratio = l.served, 0, 1
	case l.served > l.capacity || l.capacityAge >= capacityMemory:
		l.capacity = 0 // what was seen was a stall, or is too old to believe
	case l.capacity > 0:
		l.ratio = max(l.ratio, l.served/l.capacity)
	}
	if l.offered > l.served && l.ratio > 0 {
		l.ratio = min(l.ratio*l.offered/l.served, maxLoad)
	}
}

// RetryHint returns about how long a refused caller should stay away: two
// latencies, and longer in a deeper overload.
func (g *Group) RetryHint() time.Duration {
	return min(time.Duration(float64(max(moment, 2*g.latency))*max(g.load.ratio, 1)), maxHint)
}
