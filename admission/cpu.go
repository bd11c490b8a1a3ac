package admission

import (
	"log/slog"
	"runtime"
	"sync"
	"time"

	"github.com/headgate-go/headgate/shed"
)

const (
	// readCPUEvery is one period of a CPU quota.
	readCPUEvery = 100 * time.Millisecond
	// cpuLogHold keeps CPU use that hovers at the threshold from flooding the log.
	cpuLogHold = 5 * time.Second
)

// cpuReader shares one meter between the supervisor and Stats.
type cpuReader struct {
	mu      sync.Mutex
	sample  func(now time.Time, allowance float64) shed.Reading
	last    time.Time
	reading shed.Reading

	// These say what has been logged, and are guarded by the controller's lock.
	lastAbove time.Time // zero while use is under the threshold
	warned    bool
}

func (r *cpuReader) read(now time.Time, allowance float64) shed.Reading {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sample == nil {
		r.sample = shed.NewMeter().Sample
	}
	if now.Sub(r.last) >= readCPUEvery/2 || (allowance > 0 && allowance != r.reading.Allowance) {
		r.reading, r.last = r.sample(now, allowance), now
	}
	return r.reading
}

// measureCPU gives the engine a fresh reading.
func (c *Controller) measureCPU(now time.Time) {
	reading, cpus := c.cpu.read(now, c.Config().CPUAllowance), runtime.GOMAXPROCS(0)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pressure.CPUUse, c.pressure.CPUs = reading.Use, cpus
	c.pressLocked()
	if reading.Err != nil && !c.cpu.warned {
		c.cpu.warned = true
		driver{c}.Log(slog.LevelWarn, "admission: CPU use cannot be read, so the CPU rule is off", slog.String("cause", reading.Err.Error()))
	}
	c.logCPULocked(now)
}

func (c *Controller) pressLocked() {
	if c.pressure.CPUShare = 0; c.config.Mode != Off {
		c.pressure.CPUShare = shed.Share(c.pressure.CPUUse, c.cpuThresholdLocked())
	}
	c.engine.SetPressure(c.pressure)
}

func (c *Controller) logCPULocked(now time.Time) {
	log := func(message string) {
		driver{c}.Log(slog.LevelInfo, message, slog.Float64("use", c.pressure.CPUUse), slog.Float64("threshold", c.cpuThresholdLocked()))
	}
	switch wasAbove := !c.cpu.lastAbove.IsZero(); {
	case c.pressure.CPUShare > 0:
		if c.cpu.lastAbove = now; !wasAbove {
			log("admission: CPU is above the threshold for low priority")
		}
	case wasAbove && (now.Sub(c.cpu.lastAbove) >= cpuLogHold || !c.supervised):
		c.cpu.lastAbove = time.Time{}
		log("admission: CPU is back under the threshold")
	}
}
