package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// While a dependency is slow to answer, the CPU is idle and rounds take no time.
func TestIdleRoundsDoNotLetTheWholeQueueIn(t *testing.T) {
	startsIn := func(span time.Duration, answered bool) (starts int) {
		p, r := pacer{on: true}, &route{cost: 2 * time.Millisecond, rounds: 10}
		for now, end := time.Unix(0, 0), time.Unix(0, 0).Add(span); now.Before(end) && starts < 1000; {
			for p.beginRound(now, 1); p.allows(now, r, 1); starts++ {
				if p.spend(now, r, 1); answered {
					p.end(r, 1)
				}
			}
			p.leaveBehind(0)
			now = now.Add(10 * time.Microsecond)
			p.endRound(now, 1)
		}
		return starts
	}
	assert.Less(t, startsIn(10*time.Millisecond, false), 20)
	assert.GreaterOrEqual(t, startsIn(10*time.Millisecond, true), 1000, "answers show that the requests are cheap")
}

func TestDebtRunsOutOnAClockThatStandsStill(t *testing.T) {
	now := time.Unix(0, 0)
	p := pacer{on: true, began: now, debt: 5 * time.Millisecond}
	assert.False(t, p.hasBudget(1))
	for range 10_000 {
		p.beginRound(now, 1)
	}
	assert.True(t, p.hasBudget(1))
}
