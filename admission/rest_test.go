package admission

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// On a quiet server the controller's goroutine stops while a slow request runs.
func TestQuietSpellIsNotTakenForAPause(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Controller) {
		for range 20 {
			p := mustAcquire(t, c, Request{})
			assert.Zero(t, c.Stats().Groups[0].Limit)
			time.Sleep(2 * time.Second)
			p.Release(Succeeded)
			time.Sleep(500 * ms)
		}
	})
}
