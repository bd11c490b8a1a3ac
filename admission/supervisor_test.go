package admission

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// A supervisor that came back at each poll would spin, and take a whole CPU.
func TestRoundLastsUntilTheWokenHaveRunOrATickIsDue(t *testing.T) {
	c, timer := newController(t, Config{}), time.NewTimer(time.Hour)
	c.pacing.Store(true)
	c.woken.Store(1)

	due := time.Now().Add(20 * time.Millisecond)
	c.awaitRound(timer, due)
	assert.False(t, time.Now().Before(due))

	time.AfterFunc(time.Millisecond, c.ran)
	c.awaitRound(timer, time.Now().Add(time.Hour))
	assert.Zero(t, c.woken.Load())
}
