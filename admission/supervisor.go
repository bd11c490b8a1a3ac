package admission

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
)

// driver is the controller as the engine sees it. Its methods run under the lock.
type driver struct{ *Controller }

func (d driver) Hurry() { signal(d.wake) }

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

func (d driver) Log(level slog.Level, message string, attrs ...slog.Attr) {
	attrs = append(attrs, slog.String("mode", d.config.Mode.String()))
	d.log.add(entry{cmp.Or(d.config.Logger, slog.Default()), level, message, attrs})
}

// superviseLocked starts the supervisor if it is not running.
func (c *Controller) superviseLocked() {
	if !c.supervised && !c.closed && c.config.Mode != Off {
		c.supervised = true
		c.stopped.Go(c.supervise)
	}
}

// supervise is the controller's one goroutine. It ticks the engine, and between
// ticks it sleeps or waits for a poll of the network, as the engine asks.
func (c *Controller) supervise() {
	timer := time.NewTimer(engine.TickEvery)
	defer timer.Stop()
	var measured, weighed, next time.Time
	var poll, running bool
	for {
		if now := time.Now(); now.Sub(measured) >= readCPUEvery {
			c.measureCPU(now)
			measured = now
		}
		if now := time.Now(); now.Sub(weighed) >= engine.TickEvery/2 {
			c.measureMemory(now)
			weighed = now
		}
		if poll, next, running = c.tick(poll); !running {
			return
		}
		if poll {
			c.awaitRound(timer, next)
			continue
		}
		timer.Reset(time.Until(next))
		select {
		case <-timer.C:
		case <-c.wake:
		}
	}
}

// awaitRound waits until the woken requests have had a CPU and the network has
// been polled, or else until the next tick. An idle CPU polls before it takes work
// from a busy one, so parking again and again would keep it from those requests.
func (c *Controller) awaitRound(timer *time.Timer, next time.Time) {
	for c.parker.Park(); c.woken.Load() > 0 && c.pacing.Load(); c.parker.Park() {
		timer.Reset(time.Until(next))
		select {
		case <-timer.C:
			return
		case <-c.caughtUp:
		}
	}
}

// ran counts a woken request that has got a CPU.
func (c *Controller) ran() {
	if c.woken.Add(-1) == 0 {
		signal(c.caughtUp)
	}
}

func (c *Controller) tick(polled bool) (poll bool, next time.Time, running bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.publishLocked()
	now := time.Now()
	if polled {
		c.engine.Polled(now, c.woken.Load() > 0)
	}
	if c.engine.Rest(now) {
		c.supervised, c.pressure.CPUUse = false, 0
		c.pressLocked()
		c.logCPULocked(now)
		return false, now, false
	}
	return c.engine.Tick(now), c.engine.NextTick(), true
}
