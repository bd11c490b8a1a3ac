package sim

import "github.com/headgate-go/headgate/internal/engine"

// batch is like calls that share one decision, as in package admission.
type batch struct {
	tick, size int
	decided    bool
	reason     engine.Reason
	waiting    []*call
}

type batchKey struct {
	flow  *Flow
	class engine.Class
}

// joinBatch reports whether the call follows another. If not, it may lead a batch.
func (c *call) joinBatch() bool {
	s := c.server
	most := s.engine.Batch(s.group)
	if most == 1 {
		return false
	}
	key := batchKey{c.flow, c.class}
	if b := s.batches[key]; b != nil {
		if b.size < most && b.tick == s.ticks {
			if b.size++; b.decided {
				c.follow(b.reason)
			} else {
				b.waiting = append(b.waiting, c)
			}
			return true
		}
		c.class.Weight = min(b.size, most)
	}
	c.batch = &batch{tick: s.ticks, size: 1}
	s.batches[key] = c.batch
	return false
}

// decide passes the leader's fate on. A nil batch has no followers.
func (b *batch) decide(reason engine.Reason) {
	if b == nil {
		return
	}
	b.decided, b.reason = true, reason
	for _, c := range b.waiting {
		c.server.run(0, func() { c.follow(reason) })
	}
}

func (c *call) follow(reason engine.Reason) {
	switch {
	case c.gone:
		c.act(engine.Canceled)
	case reason == engine.Canceled || reason == engine.Expired:
		c.track()
	default:
		c.act(reason)
	}
}
