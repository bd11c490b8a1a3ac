package admission

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"math"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

// A batch is like requests that arrive within one tick and share one decision. With
// many CPUs there are too many for each to take the controller's lock. The first
// leads: it goes through the engine, and stands for the others, who follow it.
type batch struct {
	key    uint64
	tick   uint32
	due    time.Time    // the leader's
	joined atomic.Int32 // the followers, and those who found it full

	decided chan struct{} // is closed once the rest is set
	reason  engine.Reason
	cutoff  priority.Cohort
}

// batches holds the newest batch for each kind of request. Kinds that collide
// displace each other, which only makes their batches smaller.
type batches struct {
	size   atomic.Int32
	tick   atomic.Uint32
	newest [1024]atomic.Pointer[batch]
}

// open starts a tick's batches, of at most the given size.
func (bs *batches) open(size int) {
	if store(&bs.size, int32(size)); size > 1 {
		bs.tick.Add(1)
	}
}

var batchSeed = maphash.MakeSeed()

// batchKey is the same for requests that the engine would treat alike. Their time left
// differs by at most an eighth.
func batchKey(a *arrival) uint64 {
	c, left := &a.class, uint32(0)
	if !a.due.IsZero() && c.Dead == engine.None {
		left = math.Float32bits(float32(a.due.Sub(a.now))) >> 20 // the exponent and three bits
	}
	return maphash.Comparable(batchSeed, [...]uint64{
		maphash.String(batchSeed, c.Route), maphash.String(batchSeed, c.Tenant),
		uint64(left)<<32 | uint64(c.Level.Index())<<24 | uint64(c.Cohort)<<16 | uint64(c.Kind)<<8 | uint64(c.Dead),
	})
}

// join returns a batch to follow, or else a new one to lead and the number of requests
// that it is likely to have: as many as the last of its kind. Nobody follows a leader
// who would wait past their deadline.
func (bs *batches) join(a *arrival) (b *batch, weight int) {
	key := batchKey(a)
	place, size := &bs.newest[key%uint64(len(bs.newest))], bs.size.Load()
	for {
		last, tick, weight := place.Load(), bs.tick.Load(), int32(1)
		if last != nil && last.key == key {
			if weight = last.joined.Add(1); weight < size && last.tick == tick && (a.class.Dead != engine.None || last.due.Sub(a.due) <= engine.TickEvery) {
				return last, 0
			}
		}
		if b == nil {
			b = &batch{key: key, due: a.due, decided: make(chan struct{})}
		}
		if b.tick = tick; place.CompareAndSwap(last, b) {
			return b, int(min(weight, size))
		}
	}
}

// admitInBatch is the tracked path at rates that the lock could not bear.
func (c *Controller) admitInBatch(ctx context.Context, g *group, a arrival) (Permit, error) {
	for first := a.now; ; {
		b, weight := g.batches.join(&a)
		if weight > 0 {
			a.class.Weight = weight
			p, err := c.lead(ctx, g, b, &a)
			if err == nil {
				p.waited += a.now.Sub(first)
			}
			return p, err
		}
		rec := g.records.Get().(*record)
		if a.class.Dead == engine.None && !b.isDecided() {
			rec.shard.await(ctx, b, a.onQueue)
			a.now, a.onQueue = time.Now(), nil
			if a.class.Dead = death(ctx, a.now, a.due); !b.isDecided() {
				a.class.Dead = cmp.Or(a.class.Dead, engine.Canceled)
			}
		}
		reason, cutoff := a.class.Dead, priority.Cohort(0)
		if reason == engine.None {
			reason, cutoff = b.reason, b.cutoff
		}
		switch {
		case reason == engine.None:
			p := rec.admitFast(a.class.Level, a.retry)
			p.waited, p.cutoff = a.now.Sub(first), cutoff
			return p, nil
		case a.class.Dead == engine.None && (reason == engine.Canceled || reason == engine.Expired):
			g.records.Put(rec) // the leader's caller has left, which says nothing of this one
		default:
			rec.shard.refused[a.class.Level.Index()][reason-1].Add(1)
			rec.shard.countRetry(a.retry)
			g.records.Put(rec)
			return Permit{}, g.refusal(reason, cutoff)
		}
	}
}

// lead takes a request through the engine, and passes its fate on.
func (c *Controller) lead(ctx context.Context, g *group, b *batch, a *arrival) (Permit, error) {
	b.reason = engine.Canceled // if the hook panics
	defer close(b.decided)
	p, err := c.track(ctx, g, a)
	b.reason, b.cutoff = engine.None, p.cutoff
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		b.reason, b.cutoff = engine.Reason(refusal.Reason+1), refusal.Cutoff
	}
	return p, err
}

func (b *batch) isDecided() bool {
	select {
	case <-b.decided:
		return true
	default:
		return false
	}
}

func (t *tally) await(ctx context.Context, b *batch, onQueue func()) {
	t.following.Add(1)
	defer t.following.Add(-1)
	if onQueue != nil {
		onQueue()
	}
	select {
	case <-b.decided:
	case <-ctx.Done():
	}
}
