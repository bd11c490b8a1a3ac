package shed

import (
	"fmt"
	"io/fs"
	"runtime"
	"time"
)

const (
	// minSpan keeps the kernel's 10 ms accounting from dominating a sample.
	minSpan = 20 * time.Millisecond
	// detectEvery is how often quotas and affinity are read again.
	detectEvery = time.Second
)

// Meter measures CPU use. It has no goroutine and holds no file open. It is
// not safe for concurrent use. Create it with [NewMeter].
type Meter struct {
	host    host
	cgroups cgroups

	detected   allowance
	detectErr  error
	detectedAt time.Time

	last sample
	use  smoother
}

// host is what a meter asks of the machine.
type host struct {
	root        fs.FS // nil where there are no cgroups
	processTime func() (time.Duration, error)
	cpus        func() int
	maxProcs    func() int
}

// allowance is a number of CPUs, and the counter of the time spent out of it.
type allowance struct {
	cpus   float64
	source string
	usage  usageFile // zero for the process's own time
}

type sample struct {
	at    time.Time // zero before the first sample and after a failed one
	spent time.Duration
	usage usageFile
}

// NewMeter returns a meter, which reads nothing until it is sampled.
func NewMeter() *Meter {
	return newMeter(host{
		root:        cgroupRoot(),
		processTime: processTime,
		cpus:        affinity,
		maxProcs:    func() int { return runtime.GOMAXPROCS(0) },
	})
}

func newMeter(h host) *Meter {
	return &Meter{host: h, cgroups: cgroups{root: h.root, find: findCPULevels}}
}

// Sample folds the CPU time spent since the last call into the smoothed figure
// and returns it. Call it about every 100 ms while the figure matters; after a
// long gap the figure is the mean over that gap. Use starts at zero, follows a
// fall or a large rise within two seconds and a small rise within about ten.
//
// If cpus is above zero it replaces the detected allowance, and the process's
// own time is measured against it.
//
// Inside a [testing/synctest] bubble use stays at zero, since real CPU time
// over fake elapsed time means nothing.
func (m *Meter) Sample(now time.Time, cpus float64) Reading {
	allowed, err := allowance{cpus: cpus, source: "configured"}, error(nil)
	if !(cpus > 0) {
		allowed, err = m.detect(now)
	}
	if err == nil && !inBubble() {
		err = m.measure(now, allowed)
	}
	if err != nil {
		m.last, m.use = sample{}, smoother{}
		err = fmt.Errorf("shed: cannot measure CPU use: %w", err)
	}
	return Reading{
		Use:             m.use.value(),
		Allowance:       allowed.cpus,
		Source:          allowed.usage.source(),
		AllowanceSource: allowed.source,
		Err:             err,
	}
}

func (m *Meter) measure(now time.Time, allowed allowance) error {
	span := now.Sub(m.last.at)
	continues := !m.last.at.IsZero() && m.last.usage == allowed.usage && span >= 0
	if continues && span < minSpan {
		return nil
	}
	spent, err := m.spent(allowed.usage)
	if err != nil {
		return err
	}
	switch {
	case continues && spent >= m.last.spent:
		m.use.add((spent-m.last.spent).Seconds()/span.Seconds()/allowed.cpus, span)
	case span > detectEvery:
		m.use = smoother{} // nothing is known of the gap
	}
	m.last = sample{at: now, spent: spent, usage: allowed.usage}
	return nil
}

func (m *Meter) spent(usage usageFile) (time.Duration, error) {
	if usage == (usageFile{}) {
		return m.host.processTime()
	}
	return usage.read(m.host.root)
}

func (m *Meter) detect(now time.Time) (allowance, error) {
	if !m.detectedAt.IsZero() && now.Sub(m.detectedAt).Abs() < detectEvery {
		return m.detected, m.detectErr
	}
	least := allowance{cpus: float64(m.host.cpus()), source: "CPU affinity"}
	if procs := float64(m.host.maxProcs()); procs < least.cpus {
		least = allowance{cpus: procs, source: "GOMAXPROCS"}
	}
	if m.host.root == nil {
		least.source += "; quotas cannot be read on " + runtime.GOOS
	} else {
		least, m.detectErr = m.cgroups.tighten(least)
	}
	m.detected, m.detectedAt = least, now
	return least, m.detectErr
}

// inBubble reports whether the clock is synctest's, the only one whose times
// have no monotonic reading for Round to strip.
func inBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal ignores the very thing compared
}
