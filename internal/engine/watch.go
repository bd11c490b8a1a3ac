package engine

import (
	"slices"
	"time"
)

// watchList holds the waiters that have a deadline and the requests at work, in
// no order. Looking through a part of it at each tick costs far less time and
// memory than a timer for each.
type watchList struct {
	requests []*Request
	unseen   int // how many of the first the scan has yet to reach
	part     int // how many it takes at each tick
}

func (w *watchList) set(r *Request, watched bool) {
	if watched == (r.place > 0) {
		return
	}
	if watched {
		w.requests = append(w.requests, r)
		r.place = int32(len(w.requests))
		return
	}
	last := len(w.requests) - 1
	moved := w.requests[last]
	w.requests[r.place-1], moved.place = moved, r.place
	w.requests[last], w.requests, r.place = nil, w.requests[:last], 0
	if cap(w.requests) > max(minScan, 4*last) {
		w.requests = slices.Clone(w.requests)
	}
}

// scan drops expired waiters, and notices callers who have left a handler that
// does not return.
func (e *Engine) scan(now time.Time) {
	w := &e.watch
	if w.unseen == 0 || len(w.requests) <= minScan {
		w.unseen, w.part = len(w.requests), max(minScan, len(w.requests)/scanTicks+1)
	}
	// Going down, the request that takes a removed one's place has been seen.
	for range w.part {
		if w.unseen = min(w.unseen, len(w.requests)); w.unseen == 0 {
			return
		}
		w.unseen--
		switch r := w.requests[w.unseen]; {
		case r.phase == Waiting && !now.Before(r.Due):
			e.drop(now, r, Expired)
		case r.phase == Pausing && now.Sub(r.paused) > r.route.recent:
			e.move(now, r, Paused)
		case r.phase == Running && !r.lost && r.callerLeft(now):
			e.lose(now, r)
		case r.phase == Running || r.phase == Silent:
			r.group.suspect(now, r)
		}
	}
}
