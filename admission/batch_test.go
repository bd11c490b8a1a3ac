package admission

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

func TestFewOfAFloodReachTheEngineAndAllAreCounted(t *testing.T) {
	const ticks, perTick, callers = 10, 4000, 4
	seenByEngine := func(config Config) (seen uint64) {
		inBubble(t, config, func(t *testing.T, c *Controller) {
			defer c.RefuseAll(CPU)()
			for range ticks {
				var sent sync.WaitGroup
				for range callers {
					sent.Go(func() {
						for range perTick / callers {
							_, err := c.Acquire(t.Context(), Request{Retry: true})
							assert.ErrorIs(t, err, ErrRefused)
						}
					})
				}
				sent.Wait()
				time.Sleep(engine.TickEvery)
			}
			s := c.Stats()
			assert.EqualValues(t, ticks*perTick, s.Refused[priority.Normal.Index()][CPU])
			assert.EqualValues(t, ticks*perTick, s.Retries)
			assert.InEpsilon(t, ticks*perTick, s.Routes[0].Refused, 0.05)
			c.mu.Lock()
			defer c.mu.Unlock()
			seen = c.engine.Refused[priority.Normal.Index()][CPU]
		})
		return seen
	}
	assert.Less(t, seenByEngine(Config{}), uint64(ticks*perTick/2))
	assert.EqualValues(t, ticks*perTick, seenByEngine(Config{MaxQueue: 100}), "control")
}

// leadByHand opens a batch for requests like r, and returns what ends its wait.
func leadByHand(c *Controller, r Request) (decide func(engine.Reason)) {
	c.root.batches.size.Store(8)
	b, _ := c.root.batches.join(&arrival{class: r.class(r.kind(), 1, engine.None), now: time.Now(), due: r.Deadline})
	return func(reason engine.Reason) {
		b.reason, b.cutoff = reason, 7
		close(b.decided)
	}
}

func TestFollowersShareTheirLeadersFateButNotItsCaller(t *testing.T) {
	for leader, want := range map[engine.Reason]error{
		engine.None: nil, engine.QueueTimeout: ErrRefused, engine.Canceled: nil, engine.Expired: nil,
	} {
		inBubble(t, Config{}, func(t *testing.T, c *Controller) {
			decide := leadByHand(c, Request{Route: "a"})
			var followers sync.WaitGroup
			for range 3 {
				followers.Go(func() {
					queued := 0
					p, err := c.Acquire(t.Context(), Request{Route: "a", OnQueue: func() { queued++ }})
					assert.ErrorIs(t, err, want)
					assert.Equal(t, 1, queued)
					if leader == engine.None {
						assert.Equal(t, time.Second, p.Waited())
						assert.EqualValues(t, 7, p.Cutoff())
					}
					p.Release(Succeeded)
				})
			}
			time.Sleep(time.Second)
			assert.Equal(t, 3, c.Stats().Queued)
			decide(leader)
			followers.Wait()
			requireSettled(t, c, 3)
		})
	}
}

func TestFollowerLeavesWithItsOwnCaller(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Controller) {
		defer leadByHand(c, Request{})(engine.None)
		ctx, cancel := context.WithCancel(t.Context())
		_, err := c.Acquire(ctx, Request{OnQueue: cancel})
		requireRefused(t, Canceled, err)
		requireSettled(t, c, 1)
	})
}

func TestOnlyLikeRequestsFollow(t *testing.T) {
	for _, other := range []func() Request{
		func() Request { return Request{Priority: priority.Critical} },
		func() Request { return Request{Route: "a"} },
		func() Request { return Request{Tenant: "a"} },
		func() Request { return Request{Cohort: 3} },
		func() Request { return Request{Retry: true} },
		func() Request { return Request{Size: engine.LargeRequest} },
		func() Request { return Request{Deadline: time.Now().Add(time.Second)} },
	} {
		inBubble(t, Config{}, func(t *testing.T, c *Controller) {
			leadByHand(c, Request{})(engine.QueueTimeout)
			p, err := c.Acquire(t.Context(), other())
			require.NoError(t, err)
			p.Release(Succeeded)
			synctest.Wait()
		})
	}
}

func TestNobodyFollowsPastTheirDeadline(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Controller) {
		defer leadByHand(c, Request{Deadline: time.Now().Add(9600 * ms)})(engine.None)
		p := mustAcquire(t, c, Request{Deadline: time.Now().Add(8600 * ms)})
		assert.Zero(t, p.Waited())
		p.Release(Succeeded)
	})
}
