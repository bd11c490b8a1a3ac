package engine

import (
	"cmp"
	"log/slog"
	"math"
	"time"

	"github.com/headgate-go/headgate/priority"
)

// Go cannot say which request holds which memory. So each garbage collection is
// taken as a measurement of
//
//	live memory = base + waiters + the sum over routes of size × requests at work
//
// and corrects the sizes. The base is what stays when the requests have gone:
// caches, leaks, other processes. Requests share the room between it and the
// allowance. Quick growth is put down to them first. If that is wrong they are
// held back until none is at work, and the next collection clears them.

const (
	// Low-priority requests may fill lowShare of the room. Each priority above gets
	// shareStep more, and so does a route that holds little of it. The rest is for
	// garbage and for errors in the sizes.
	lowShare, shareStep = 0.7, 0.05
	// Requests always have minRoom of the allowance. Holding back less than that
	// cannot save a process that something else has filled.
	minRoom = 1.0 / 32
	// A route that holds under negligible of the room is never held back.
	negligible = 1.0 / 64
	// The engine sees every request once they hold nearShare of the room. It has a
	// collection forced when allocation has taken collectShare of what was free.
	nearShare, collectShare = 1.0 / 3, 2.0 / 3
	// A route with far more requests than usual is blamed as if it held suspicion of
	// the allowance already. Usual is an average over usualLatencies.
	suspicion, usualLatencies = 1.0 / 8, 16
	// When requests wait and two collections in a row find none at work, the sizes
	// shrink to minKept, and not to zero: a short request may have been missed.
	minKept = 1.0 / 4
	// Memory that stays for baseMemory joins the base, as a cache that grows does.
	baseMemory = time.Minute
	// maxDrain outlasts most requests. Those that outlast it are taken to hold what they seem to.
	maxDrain = 2 * time.Second
	// waiterBytes covers a waiter's stack, its connection's buffers and a body read ahead.
	waiterBytes = 32 << 10
	// LargeRequest is the stated size from which the engine must see every request,
	// and the unit in which stated sizes are counted.
	LargeRequest = 1 << 20
)

// MemoryUse is what the driver measures, in bytes, as in shed.MemoryReading.
type MemoryUse struct {
	Allowance, Live, Held float64
	Collections           uint64
	GarbageCounts         bool
}

// term is one part of a route's memory: so many bytes for each unit at work.
type term struct {
	route        *route
	units, usual float64
	// bytes is the estimate. A request may allocate late in its life, so the highest
	// estimate of the last few latencies is reserved.
	bytes, peak, reserved float64
	peakSince             time.Time
}

// footprint has a term for a route's requests, and one for their stated sizes.
type footprint [2]term

func (f *footprint) of(requests, stated float64) float64 {
	return f[0].reserved*requests + f[1].reserved*stated
}

func (f *footprint) total() float64 {
	if f == nil {
		return 0
	}
	return f.of(f[0].units, f[1].units)
}

// memoryDemand is what one request holds. It is zero if there is no allowance.
type memoryDemand struct {
	footprint    *footprint
	stated, kept float32 // its stated size in units, and the bytes that it holds while it waits
}

func (d memoryDemand) bytes() float64 { return d.footprint.of(1, float64(d.stated)) }

type memory struct {
	MemoryUse
	terms                 []*term
	base, working, queued float64
	started               float64 // bytes of the requests started since the last reading
	requests              float64 // at work
	// These are as of the last collection: the live bytes above the base, the
	// requests at work, and the least that has been held since.
	excess, lastRequests, leastHeld float64

	learnt, jumped, lastShort time.Time
	short, full, doubtful     bool
	drain                     drain
}

// drain is a test of the blame. Only when fewer requests are at work does it show
// whether the memory is theirs, so a shortage that lasts holds them all back for a
// moment, at intervals that double.
type drain struct {
	from  float64   // the excess when it began; 0 between drains
	until time.Time // when it ends at the latest, or when the next begins
	count int
}

// step runs at each collection.
func (d *drain) step(now time.Time, excess float64) {
	switch due := now.After(d.until); {
	case d.from == 0 && due:
		d.from, d.until = excess, now.Add(maxDrain)
	case d.from > 0 && (due || excess < d.from/2):
		d.from, d.until, d.count = 0, now.Add(calm<<min(d.count, maxDoublings)), d.count+1
	}
}

// classify notes what a request will hold. A stated size is only a claim, so one
// request cannot take all the room with it.
func (m *memory) classify(r *Request, c Class) {
	if m.Allowance == 0 {
		return
	}
	if r.route.footprint == nil {
		f := &footprint{{route: r.route}, {route: r.route, bytes: LargeRequest, reserved: LargeRequest}}
		r.route.footprint, m.terms = f, append(m.terms, &f[0], &f[1])
	}
	size := float32(min(float64(max(c.Size, 0)), m.Allowance/4))
	r.memory = memoryDemand{r.route.footprint, size / LargeRequest, waiterBytes}
	if c.Buffered {
		r.memory.kept += size
	}
}

func (m *memory) move(r *Request, from, to Phase) {
	d := r.memory
	if d.footprint == nil {
		return
	}
	m.queued += float64(change(from == Waiting, to == Waiting)) * float64(d.kept*r.weight)
	n := float64(change(from >= Running, to >= Running)) * float64(r.weight)
	pace := min(max(n, 0)/usualLatencies/(d.footprint[0].usual+1), 1)
	for i, units := range [...]float64{n, n * float64(d.stated)} {
		t := &d.footprint[i]
		t.units, t.usual = t.units+units, t.usual+(t.units-t.usual)*pace
	}
	m.requests, m.working, m.started = m.requests+n, m.working+n*d.bytes(), m.started+max(n, 0)*d.bytes()
}

func (m *memory) room() float64 { return max(m.Allowance-m.base-m.queued, minRoom*m.Allowance) }

// hungry reports whether holding back such requests would free much memory. A small
// one does not pay for the large stated sizes of others on its route.
func (m *memory) hungry(r *Request) bool {
	f, stated := r.memory.footprint, float64(r.memory.stated)
	return f != nil && m.Allowance > 0 && f.of(f[0].units+1, f[1].units*min(stated, 1)+stated) > negligible*m.room()
}

// fits reports whether there is memory for the request. However large it is, it
// fits once a collection has found that the others hold next to nothing.
func (m *memory) fits(r *Request) bool {
	if r.memory.footprint == nil || m.Allowance == 0 {
		return true
	}
	size := r.memory.bytes()
	if m.GarbageCounts && m.Live < m.Allowance && m.Held+m.started-m.leastHeld > minRoom*m.Allowance &&
		size >= LargeRequest && m.started+size > (m.Allowance-m.Held)/2 {
		return false // until the garbage has been collected
	}
	lightness := max(1-r.memory.footprint.total()/(m.working+1), 0)
	room, share := m.room(), lowShare+shareStep*(float64(int(r.level)-priority.Low.Index())+lightness)
	switch {
	case !m.hungry(r):
		return true
	case m.drain.from == 0 && (max(m.working+size, m.excess) <= share*room || max(m.working, m.excess) <= nearShare*room/2):
		return true
	default: // a route that was blamed by mistake can clear itself only by running
		return int(r.level) >= priority.High.Index() && r.memory.footprint[0].units == 0 && size <= (1-share)*room
	}
}

// holdsBack is the opposite of fits, and takes note of a shortage.
func (m *memory) holdsBack(now time.Time, r *Request) bool {
	if m.fits(r) {
		return false
	}
	m.lastShort = now
	return true
}

// queueFull reports whether the waiters hold as much memory as is still free.
func (m *memory) queueFull() bool {
	return m.Allowance > 0 && m.queued > max(m.room()-m.working, minRoom*m.Allowance)
}

// blame returns Memory if that is why a request found no turn.
func (m *memory) blame(now time.Time, r *Request, reason Reason) Reason {
	if reason == QueueTimeout && m.hungry(r) && now.Sub(m.lastShort) < calm {
		return Memory
	}
	return reason
}

// near reports whether the engine has to see every request. After a jump in live
// memory it must, to find the route.
func (m *memory) near(now time.Time) bool {
	return m.Allowance > 0 && (m.short || m.working > nearShare*m.room() || now.Sub(m.jumped) < calm)
}

// rest forgets the last reading, so that what happens while the engine does not
// tick is put down to no request.
func (m *memory) rest() {
	m.learnt, m.jumped, m.short, m.drain = time.Time{}, time.Time{}, false, drain{}
}

// SetMemory takes a reading, which is due at every tick. It reports whether the
// driver should force a garbage collection.
func (e *Engine) SetMemory(now time.Time, use MemoryUse) (collect bool) {
	m := &e.memory
	collected := use.Collections != m.Collections
	m.MemoryUse, m.started, m.leastHeld = use, 0, min(m.leastHeld, use.Held)
	switch {
	case use.Allowance == 0:
		m.rest()
		return false
	case m.learnt.IsZero():
		m.learnt, m.base, m.excess, m.leastHeld = now, use.Live-m.queued, 0, use.Held
	case collected:
		holding := m.short && e.enforcing()
		if m.learn(now, holding); holding {
			m.drain.step(now, m.excess)
		}
		m.learnt, m.lastRequests, m.leastHeld = now, m.requests, use.Held
	}
	if !e.enforcing() {
		m.drain.from = 0
	}
	e.reportMemory(now)

	// Under GOMEMLIMIT the runtime deals with garbage, so only more requests are a cause to look.
	filling := use.Held-m.leastHeld > collectShare*max(use.Allowance-m.leastHeld, minRoom*use.Allowance)
	return e.enforcing() && (now.Sub(m.lastShort) <= 2*TickEvery || filling && (use.GarbageCounts || m.requests > headroom*m.lastRequests+minLimit))
}

// learn corrects the base and the sizes after a collection. Holding says that
// requests are being held back.
func (m *memory) learn(now time.Time, holding bool) {
	var explained, weights float64
	for _, t := range m.terms {
		explained, weights = explained+t.bytes*t.units, weights+m.weight(t)
	}
	live, kept := m.Live-m.queued, 1.0
	growth, faded := live-m.base-m.excess, smooth(0, 1, now.Sub(m.learnt).Abs(), baseMemory)
	if growth > nearShare*max(m.room()-m.excess, minRoom*m.Allowance) {
		m.jumped = now
	}
	// A collection also counts the requests that ended while it ran. So if they
	// have gone and their memory has not, the next one must confirm that.
	left := m.working < m.excess/2 && growth > -m.excess/4
	if m.doubtful = holding && left && !m.doubtful; m.doubtful {
		return
	}
	switch idle := m.requests == 0 || m.working < m.excess/8 && growth <= m.excess; {
	case idle && holding: // the requests have gone; they held only what went with them
		kept = min((max(-growth, 0)+minKept*LargeRequest)/(m.excess+LargeRequest), 1)
		fallthrough
	case idle:
		m.base = live - explained
	case !holding:
		m.base += min(m.excess, live-m.base) * faded
	}
	m.base = max(min(m.base, live), 0)
	m.excess, m.working = max(live-m.base, 0), 0
	for _, t := range m.terms {
		if t.units > 0 {
			t.bytes = max(t.bytes+(m.excess-explained)*m.weight(t)/weights/t.units, 0)
		}
		t.bytes, t.peak, t.reserved = t.bytes*kept, t.peak*kept, t.reserved*kept
		if !holding { // a generous size costs nothing yet
			t.reserved -= (t.reserved - t.bytes) * faded
			t.peak = t.reserved
		} else {
			t.forgetPeak(now)
		}
		t.peak, t.reserved = max(t.peak, t.bytes), max(t.reserved, t.bytes)
		m.working += t.reserved * t.units
	}
}

// weight is a term's part in the blame for an error. It is greatest for those that
// hold the most already, and for those with more requests than usual.
func (m *memory) weight(t *term) float64 {
	rise := max(t.units-t.usual-chance*math.Sqrt(t.usual), t.units/16) / (t.units + 1)
	return t.reserved*t.units + suspicion*m.Allowance*rise*rise
}

// forgetPeak lets go of estimates that are more than a few latencies old.
func (t *term) forgetPeak(now time.Time) {
	switch age, period := now.Sub(t.peakSince), min(2*cmp.Or(t.route.recent, calm), calm); {
	case age > 2*period:
		t.reserved, t.peak, t.peakSince = 0, 0, now
	case age > period:
		t.reserved, t.peak, t.peakSince = t.peak, 0, now
	}
}

// reportMemory logs the changes of state.
func (e *Engine) reportMemory(now time.Time) {
	m := &e.memory
	log := func(level slog.Level, message string) {
		largest := new(route)
		for _, t := range m.terms {
			if t.route.footprint.total() > largest.footprint.total() {
				largest = t.route
			}
		}
		e.driver.Log(level, message, slog.Int64("allowance_bytes", int64(m.Allowance)), slog.Int64("live_bytes", int64(m.Live)),
			slog.Int64("request_bytes", int64(m.working+m.queued)), slog.String("largest_route", largest.name))
	}
	if short := now.Sub(m.lastShort) < calm; short != m.short {
		if m.short, m.drain = short, (drain{until: now.Add(calm)}); short {
			for _, t := range m.terms {
				t.peakSince = now
			}
			log(slog.LevelWarn, "admission: memory is short")
		} else {
			log(slog.LevelInfo, "admission: memory is no longer short")
		}
	}
	// The gap between the two levels keeps the warning from repeating.
	switch free := 1 - m.base/m.Allowance; {
	case !m.full && free < 2*minRoom:
		m.full = true
		log(slog.LevelWarn, "admission: memory is nearly full, and requests are not the cause")
	case free > 4*minRoom:
		m.full = false
	}
}

// MemoryStatus returns the bytes that requests are thought to hold, and whether
// some have lately been held back for memory.
func (e *Engine) MemoryStatus() (bytes int64, short bool) {
	return int64(max(e.memory.working+e.memory.queued, 0)), e.memory.short
}
