package admission

import "sync"

// lock is the controller's mutex. It wakes waiters only once it is free, since
// waking a goroutine can take a system call, which is longer than any decision.
type lock struct {
	sync.Mutex
	first, last *record // to be woken, linked by their next fields
}

func (l *lock) wakeOnUnlock(r *record) {
	if l.first == nil {
		l.first = r
	} else {
		l.last.next = r
	}
	l.last = r
}

// Unlock never blocks: a request leaves the queue once, so each send finds room.
func (l *lock) Unlock() {
	next := l.first
	l.first, l.last = nil, nil
	l.Mutex.Unlock()
	for r := next; r != nil; r = next {
		next, r.next = r.next, nil
		r.decided <- struct{}{}
	}
}
