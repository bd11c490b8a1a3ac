package shed

import (
	"fmt"
	"io/fs"
	"math"
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

const (
	// groupUseEvery is how often a cgroup's use is read. The Go runtime's own
	// memory, which requests can grow quickly, is read at every sample.
	groupUseEvery = 100 * time.Millisecond
	// After a forced collection, the next waits for restFactor times as long as it
	// took, so that they run for at most a tenth of the time, and at least minRest.
	restFactor = 9
	minRest    = 50 * time.Millisecond
)

// MemoryReading is the memory use of the process at one moment, in bytes. What
// is really in use lies between Live and Held. Neither counts page cache, or
// free pages that the runtime keeps. Under a cgroup's limit both count what else
// the group holds: other processes, cgo, and files in tmpfs.
type MemoryReading struct {
	// Allowance is the limit that leaves the least room, or zero if there is
	// none. AllowanceSource says in a few words what sets it.
	Allowance       int64
	AllowanceSource string
	// Live leaves out garbage, and so knows the heap only as of the last
	// collection. See [MemoryMeter.Collect].
	Live int64
	// Held is Live plus all that was allocated since, which may be garbage. It is
	// always current, and under GOMEMLIMIT a healthy process takes it to the limit.
	Held int64
	// GarbageCounts is set if the runtime would let garbage pass the allowance,
	// because GOMEMLIMIT is unset or too high.
	GarbageCounts bool
	// Collections counts the finished garbage collections. Live is fresh when it rises.
	Collections uint64
	// Err says why memory use cannot be measured. The figures are then zero.
	Err error
}

// Use returns Live as a share of the allowance, or zero if there is none.
func (r MemoryReading) Use() float64 {
	if r.Allowance == 0 {
		return 0
	}
	return float64(r.Live) / float64(r.Allowance)
}

// MemoryMeter measures memory use. It holds no file open, and has a goroutine
// only during a forced collection. Sample is not safe for concurrent use. Create
// it with [NewMemoryMeter].
type MemoryMeter struct {
	cgroups     cgroups
	readRuntime func() runtimeMemory

	limits               []memoryLimit
	err                  error
	limitsAt, groupUseAt time.Time

	collect    func()
	collecting atomic.Bool
	restUntil  time.Time // guarded by collecting
}

// runtimeMemory is what the Go runtime knows of its own memory.
type runtimeMemory struct {
	resident, held, live int64
	limit                int64 // GOMEMLIMIT; MaxInt64 for none
	collections          uint64
}

// NewMemoryMeter returns a meter, which reads nothing until it is sampled.
func NewMemoryMeter() *MemoryMeter { return newMemoryMeter(cgroupRoot(), newRuntimeReader()) }

func newMemoryMeter(root fs.FS, readRuntime func() runtimeMemory) *MemoryMeter {
	return &MemoryMeter{cgroups: cgroups{root: root, find: findMemoryLevels}, readRuntime: readRuntime, collect: runtime.GC}
}

// Sample returns the present use. It is cheap enough to call every few
// milliseconds: it reads a cgroup's use every 100 ms and its limit every second.
//
// If allowance is above zero it replaces the detected one, and only the Go
// runtime's memory is measured against it. [math.MaxInt64] stands for none.
//
// Inside a [testing/synctest] bubble the reading is zero, with no allowance.
func (m *MemoryMeter) Sample(now time.Time, allowance int64) MemoryReading {
	if inBubble() {
		return MemoryReading{}
	}
	own := m.readRuntime()
	reading := MemoryReading{Live: own.live, Held: own.held, Collections: own.collections}
	if allowance == math.MaxInt64 {
		return reading
	}
	if allowance > 0 {
		reading.Allowance, reading.AllowanceSource = allowance, "configured"
		reading.GarbageCounts = own.limit > allowance
		return reading
	}
	if m.readCgroups(now, own.resident); m.err != nil {
		return MemoryReading{Err: m.err}
	}
	room := own.limit
	if room < math.MaxInt64 {
		reading.Allowance, reading.AllowanceSource = room, "GOMEMLIMIT"
	}
	for _, l := range m.limits {
		if l.bytes-l.others < room {
			room, reading.Allowance, reading.AllowanceSource = l.bytes-l.others, l.bytes, l.source
			reading.Live, reading.Held = own.live+l.others, own.held+l.others
			reading.GarbageCounts = true
		}
	}
	return reading
}

func (m *MemoryMeter) readCgroups(now time.Time, resident int64) {
	if m.cgroups.root == nil {
		return
	}
	var err error
	switch {
	case now.Sub(m.limitsAt).Abs() >= detectEvery:
		m.limitsAt = now
		m.limits, err = m.cgroups.memoryLimits()
	case m.err != nil || now.Sub(m.groupUseAt).Abs() < groupUseEvery:
		return
	}
	for i := 0; i < len(m.limits) && err == nil; i++ {
		var used int64
		used, err = m.limits[i].memoryUse(m.cgroups.root)
		m.limits[i].others = max(used-resident, 0)
	}
	if m.groupUseAt, m.err = now, nil; err != nil {
		m.err = fmt.Errorf("shed: cannot measure memory use: %w", err)
	}
}

// Collect starts a garbage collection in the background, to bring Live up to
// date. Call it while Held is near the allowance: a server that refuses requests
// allocates little, and would not collect by itself; and without GOMEMLIMIT the
// runtime lets garbage pass a cgroup's limit. However often it is called, forced
// collections run for at most a tenth of the time. It is safe for concurrent use.
func (m *MemoryMeter) Collect() {
	if m.collecting.Swap(true) {
		return
	}
	start := time.Now()
	if start.Before(m.restUntil) {
		m.collecting.Store(false)
		return
	}
	go func() {
		m.collect()
		m.restUntil = time.Now().Add(max(minRest, restFactor*time.Since(start)))
		m.collecting.Store(false)
	}()
}

func newRuntimeReader() func() runtimeMemory {
	samples := []metrics.Sample{
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/unused:bytes"},
		{Name: "/gc/heap/live:bytes"},
		{Name: "/gc/gomemlimit:bytes"},
		{Name: "/gc/cycles/total:gc-cycles"},
	}
	value := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	return func() runtimeMemory {
		metrics.Read(samples)
		total, released, free, objects, unused, liveHeap := value(0), value(1), value(2), value(3), value(4), value(5)
		held := total - released - free
		return runtimeMemory{
			resident: total - released, held: held, live: held - objects - unused + min(liveHeap, objects),
			limit: value(6), collections: uint64(value(7)),
		}
	}
}
