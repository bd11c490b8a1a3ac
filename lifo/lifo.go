// Package lifo provides a queue that is first in, first out until it loses
// entries, and last in, first out while it does.
//
// A queue is there to absorb bursts, and for a burst arrival order is the fair
// one. A queue that is longer than its callers' patience is different: served in
// order, every entry waits until its caller has all but given up. Serving the
// newest first, and dropping the old ones early, keeps the answers quick.
//
// Most programs want package admission, which runs these queues for them.
//
// The idea is the adaptive LIFO of Ben Maurer's "Fail at Scale". There a fixed
// delay turns the queue round, which suits only one speed of service and drops
// work that could have waited. Here only losses do; see [Mode].
//
// A Queue starts no goroutine and reads no clock: it is handed the time. Every
// operation takes constant time and allocates nothing. It is not safe for
// concurrent use.
package lifo

import "time"

// Entry is a place in a [Queue]. The caller owns it, and may push it again
// once it has left the queue.
type Entry[T any] struct {
	Value T

	since        time.Time
	older, newer *Entry[T]
	queue        *Queue[T]
}

// Waited returns the time from the entry's last Push until now.
func (e *Entry[T]) Waited(now time.Time) time.Duration { return max(now.Sub(e.since), 0) }

// Older returns the entry that was pushed before this one, or nil.
func (e *Entry[T]) Older() *Entry[T] { return e.older }

// Newer returns the entry that was pushed after this one, or nil.
func (e *Entry[T]) Newer() *Entry[T] { return e.newer }

// Queue is an adaptive queue. The zero value is empty and ready. It stays
// first in, first out unless [Queue.Review] is called.
type Queue[T any] struct {
	oldest, newest *Entry[T]
	length         int
	policy
}

// Len returns the number of entries.
func (q *Queue[T]) Len() int { return q.length }

// Mode returns how the queue is being served.
func (q *Queue[T]) Mode() Mode { return q.mode }

// Patience returns the wait at which the queue last turned round.
func (q *Queue[T]) Patience() time.Duration { return q.patience }

// Standing reports whether the queue is serving the newest entry first.
func (q *Queue[T]) Standing() bool { return q.mode != FIFO }

// Oldest returns the entry that has waited longest, or nil.
func (q *Queue[T]) Oldest() *Entry[T] { return q.oldest }

// Next returns the entry that Pop would, or nil.
func (q *Queue[T]) Next() *Entry[T] {
	if q.Standing() {
		return q.newest
	}
	return q.oldest
}

// Push adds an entry. It panics if the entry is already in a queue.
func (q *Queue[T]) Push(now time.Time, e *Entry[T]) {
	if e.queue != nil {
		panic("lifo: Push of an entry that is already queued")
	}
	e.since, e.queue, e.older = now, q, q.newest
	if q.newest == nil {
		q.oldest = e
	} else {
		q.newest.newer = e
	}
	q.newest = e
	q.length++
	q.arrived++
}

// Pop removes and returns the entry to serve next, or nil if there is none.
func (q *Queue[T]) Pop() *Entry[T] {
	e := q.Next()
	if e != nil {
		q.Take(e)
	}
	return e
}

// Take removes an entry that is being served, in turn or not, and reports
// whether it was in the queue.
func (q *Queue[T]) Take(e *Entry[T]) bool {
	if e.queue != q {
		return false
	}
	q.unlink(e)
	q.serve(q.length == 0)
	return true
}

// Drop removes an entry that will not be served, and reports whether it was in
// the queue. An entry that gives up while others have waited longer, or within
// half a latency, had an impatient caller, and is not counted as a loss.
func (q *Queue[T]) Drop(now time.Time, e *Entry[T]) bool {
	if e.queue != q {
		return false
	}
	waited, longest := e.Waited(now), q.oldest.Waited(now)
	q.unlink(e)
	if waited+minPatience >= longest && waited >= max(q.latency/2, minPatience) {
		q.patience = max(q.patience, waited)
		q.Lose()
	}
	return true
}

// Lose records a loss that Drop has not counted, such as an entry that was
// served too late for its caller.
func (q *Queue[T]) Lose() { q.lose(q.length) }

// TurnAway records an arrival that was refused without being pushed.
func (q *Queue[T]) TurnAway() {
	q.arrived++
	q.Lose()
}

// Bypass records an arrival that was served at once, without being pushed.
func (q *Queue[T]) Bypass() {
	q.arrived++
	q.serve(true)
}

// Stand turns a queue that is first in, first out round, ahead of any loss. It is
// for an owner who knows from elsewhere how long callers wait.
func (q *Queue[T]) Stand(now time.Time, patience time.Duration) {
	if q.mode == FIFO {
		q.stand(now, patience)
	}
}

// Expect says how long the present entries will wait. A backlog that can be served
// well within that time is not shed for the losses of less patient entries.
func (q *Queue[T]) Expect(patience time.Duration) { q.expected = patience }

// Retest makes a shedding queue wait again until an overload is proven anew. It
// is for an owner who knows that the service has changed.
func (q *Queue[T]) Retest(now time.Time) { q.retest(now) }

// Relax makes the queue first in, first out again. It is for an owner who knows
// from elsewhere that the overload is over.
func (q *Queue[T]) Relax(now time.Time) { q.enter(now, FIFO) }

// Review changes the mode if that is due. Call it every few milliseconds while
// the queue has entries or stands. Latency is the time that serving an entry
// usually takes, or zero if that is unknown.
func (q *Queue[T]) Review(now time.Time, latency time.Duration) {
	q.review(now, latency, q.LongestWait(now), q.length)
}

// LongestWait returns how long the oldest entry has waited, or 0.
func (q *Queue[T]) LongestWait(now time.Time) time.Duration {
	if q.oldest == nil {
		return 0
	}
	return q.oldest.Waited(now)
}

func (q *Queue[T]) unlink(e *Entry[T]) {
	if e.older == nil {
		q.oldest = e.newer
	} else {
		e.older.newer = e.newer
	}
	if e.newer == nil {
		q.newest = e.older
	} else {
		e.newer.older = e.older
	}
	e.older, e.newer, e.queue = nil, nil, nil
	q.length--
}

// Newest returns the entry that was pushed last, or nil.
func (q *Queue[T]) Newest() *Entry[T] { return q.newest }
