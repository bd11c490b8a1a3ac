package admission

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"
)

// Ready reports whether the process should get new traffic: true until
// Shutdown or Close is called. Overload does not change it, because taking a
// busy replica out of service overloads the others.
func (c *Controller) Ready() bool { return !c.draining.Load() }

// Stopping returns a channel that is closed when long-lived work should end.
func (c *Controller) Stopping() <-chan struct{} { return c.stopping }

// Shutdown stops a server in the order that fails no request. It makes Ready
// false, goes on admitting for the grace period while load balancers notice,
// closes the Stopping channel, runs the stop functions (such as
// [net/http.Server.Shutdown]) side by side, and calls Close. If ctx ends, the
// grace period is cut short. It returns the errors of the stop functions.
func (c *Controller) Shutdown(ctx context.Context, grace time.Duration, stop ...func(context.Context) error) error {
	c.draining.Store(true)
	c.mu.Lock()
	driver{c}.Log(slog.LevelInfo, "admission: draining", slog.Duration("grace", grace))
	c.mu.Unlock()
	select {
	case <-time.After(grace):
	case <-ctx.Done():
	}
	c.tellStreams()
	errs := make([]error, len(stop))
	var stops sync.WaitGroup
	for i, f := range stop {
		stops.Go(func() { errs[i] = f(ctx) })
	}
	stops.Wait()
	return errors.Join(append(errs, c.Close())...)
}

func (c *Controller) tellStreams() { c.stopOnce.Do(func() { close(c.stopping) }) }

// Close refuses the waiting requests and, in Enforce mode, all later ones,
// fails Wait in any mode, and ends the controller's goroutine. Permits that are
// out stay valid. A second Close is harmless.
func (c *Controller) Close() (err error) {
	c.closeOnce.Do(func() {
		c.draining.Store(true)
		c.tellStreams()

		c.mu.Lock()
		c.closed = true
		c.engine.Close(time.Now())
		c.publishLocked()
		driver{c}.Hurry()
		c.mu.Unlock()

		c.stopped.Wait()
		c.log.flush()
		err = c.parker.Close()
	})
	return err
}
