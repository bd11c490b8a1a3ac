package admission

import (
	"log/slog"
	"sync"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/shed"
)

// minMemoryAllowance is less than any Go program uses. A smaller one was meant
// in another unit.
const minMemoryAllowance = 1 << 20

type memoryMeter interface {
	Sample(now time.Time, allowance int64) shed.MemoryReading
	Collect()
}

// memoryReader shares one meter between the supervisor and Stats.
type memoryReader struct {
	mu    sync.Mutex
	meter memoryMeter

	warned bool // guarded by the controller's lock
}

func (r *memoryReader) read(now time.Time, allowance int64) shed.MemoryReading {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.meter.Sample(now, allowance)
}

// findMemoryAllowance runs in New, so that the very first requests have their
// sizes reserved. The engine then rests, as the program may load data before them.
func (c *Controller) findMemoryAllowance() {
	now := time.Now()
	c.measureMemory(now)
	c.engine.Rest(now)
}

// measureMemory gives the engine a fresh reading. A failed one has no allowance,
// and so holds nothing back.
func (c *Controller) measureMemory(now time.Time) {
	reading := c.memory.read(now, c.Config().MemoryAllowance)
	c.mu.Lock()
	collect := c.engine.SetMemory(now, engine.MemoryUse{
		Allowance: float64(reading.Allowance), Live: float64(reading.Live), Held: float64(reading.Held),
		Collections: reading.Collections, GarbageCounts: reading.GarbageCounts,
	})
	if reading.Err != nil && !c.memory.warned {
		c.memory.warned = true
		driver{c}.Log(slog.LevelWarn, "admission: memory use cannot be read, so the memory rule is off", slog.String("cause", reading.Err.Error()))
	}
	c.mu.Unlock()
	if collect {
		c.memory.meter.Collect()
	}
}
