package serve

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// sweepEvery is the time between two looks at the calls that are in I/O.
	sweepEvery = 5 * time.Millisecond
	// slowAfter is the number of sweeps that must find a call in I/O. They need
	// not find it in the same read, so a client that trickles is caught too.
	slowAfter  = 2
	shardCount = 32
)

// ioMonitor takes the slot from calls that wait on a slow client.
//
// Nothing tells us whether a read or a write will block. Pausing around each
// would cost every request its latency sample, and a timer for each would wake
// the network poller. So a call only links itself into a list while it is in
// I/O, and one timer, which runs only while there is such I/O, samples the lists.
type ioMonitor struct {
	armed  atomic.Bool
	shards [shardCount]shard
}

type shard struct {
	_     [48]byte // keeps each lock on a cache line of its own
	mu    sync.Mutex
	first *Call
}

// ioState is what the monitor knows of a call.
type ioState struct {
	monitor  *ioMonitor // nil for an exempt call
	detached atomic.Bool
	shard    uint8

	// Guarded by the shard's lock. A call is linked while it has I/O under way
	// and is not yet known to be slow; once it is, it is paused instead.
	seen       uint8
	inIO       uint16
	prev, next *Call
}

func (c *ioState) join(m *ioMonitor) { c.monitor, c.shard = m, uint8(rand.Uint32()%shardCount) }

// IO is a read or a write under way. The zero value is one that is not monitored.
type IO struct{ call *Call }

// BeginIO marks the start of a read from the client or a write to it. If the
// client proves slow, the call gives up its slot until the I/O ends.
func (c *Call) BeginIO() IO {
	if c.monitor == nil || c.detached.Load() {
		return IO{}
	}
	s := &c.monitor.shards[c.shard]
	s.mu.Lock()
	defer s.mu.Unlock()
	switch c.inIO++; {
	case c.inIO > 1:
	case c.seen >= slowAfter:
		c.permit.Pause()
	default:
		s.linkLocked(c)
		c.monitor.arm()
	}
	return IO{c}
}

// End marks the end of the read or write. A call that gave up its slot takes one
// again, and under [admission.Config.MaxConcurrency] it may have to wait for it.
func (io IO) End() {
	c := io.call
	if c == nil || !c.endIO() {
		return
	}
	c.permit.Resume()

	// Another goroutine of the call may have begun I/O during that wait.
	s := &c.monitor.shards[c.shard]
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.inIO > 0 {
		c.permit.Pause()
	}
}

// endIO reports whether the call is paused and has no I/O left.
func (c *Call) endIO() bool {
	s := &c.monitor.shards[c.shard]
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.inIO--; c.inIO == 0 && c.seen < slowAfter {
		s.unlinkLocked(c)
	}
	return c.inIO == 0 && c.seen >= slowAfter
}

func (m *ioMonitor) arm() {
	if !m.armed.Load() && !m.armed.Swap(true) {
		time.AfterFunc(sweepEvery, m.sweep)
	}
}

func (m *ioMonitor) sweep() {
	// Cleared first: a call that links itself behind the sweep arms the next.
	m.armed.Store(false)
	for i := range m.shards {
		if m.shards[i].sweep() {
			m.arm()
		}
	}
}

// sweep pauses the slow calls, and reports whether others are still in I/O.
func (s *shard) sweep() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := s.first; c != nil; {
		next := c.next
		if c.seen++; c.seen >= slowAfter {
			s.unlinkLocked(c)
			c.permit.Pause()
		}
		c = next
	}
	return s.first != nil
}

func (s *shard) linkLocked(c *Call) {
	if c.next = s.first; c.next != nil {
		c.next.prev = c
	}
	s.first = c
}

func (s *shard) unlinkLocked(c *Call) {
	if c.prev != nil {
		c.prev.next = c.next
	} else {
		s.first = c.next
	}
	if c.next != nil {
		c.next.prev = c.prev
	}
	c.prev, c.next = nil, nil
}
