package admission

import (
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

// A healthy group admits most requests on a fast path that takes no lock and
// reads no clock: it only counts them, in shards. A random sample takes the
// tracked path, through the engine and under the controller's lock. When
// requests may have to wait, all of them take the tracked path, or at very high
// rates follow one that does (batch.go).
type group struct {
	ctrl    *Controller
	name    string
	records sync.Pool
	shards  []tally
	dealt   atomic.Uint32 // shards handed to records so far

	// A request takes the fast path if a random number has any of these bits.
	fastBits atomic.Uint32
	hint     atomic.Int64 // the middle of the range of retry hints

	batches batches

	_       [cacheLine]byte
	tracked tally

	// The rest is guarded by the controller's lock.
	state    *engine.Group
	strained bool // as last published
	// adopted counts the fast requests that became tracked. Their ends are
	// counted in tracked, not in the shards.
	adopted uint64
}

const (
	cacheLine = 128
	maxShards = 128
)

// tally counts requests. It fills whole cache lines.
type tally struct {
	admitted [priority.Count]atomic.Uint64
	finished [priority.Count][OutcomeCount]atomic.Uint64
	retries  atomic.Uint64
	// These count the followers of batches.
	refused   [priority.Count][ReasonCount]atomic.Uint64
	following atomic.Int64
	_         [4*cacheLine - 8*(priority.Count*(1+OutcomeCount+ReasonCount)+2)]byte
}

func (t *tally) countRetry(retry bool) {
	if retry {
		t.retries.Add(1)
	}
}

func (t *tally) totalAdmitted() (n uint64) {
	for level := range t.admitted {
		n += t.admitted[level].Load()
	}
	return n
}

func (t *tally) totalFinished() (n uint64) {
	for level := range t.finished {
		for outcome := range t.finished[level] {
			n += t.finished[level][outcome].Load()
		}
	}
	return n
}

func (c *Controller) group(name string) *group {
	if name == "" {
		return c.root
	}
	named := *c.named.Load()
	if g := named[name]; g != nil {
		return g
	}
	if len(named) >= MaxGroups {
		return c.root
	}
	return c.newGroup(name)
}

// newGroup looks again under the lock before it adds a group.
func (c *Controller) newGroup(name string) *group {
	c.mu.Lock()
	defer c.mu.Unlock()
	named := *c.named.Load()
	if g := named[name]; g != nil {
		return g
	}
	if len(named) >= MaxGroups {
		return c.root
	}
	g := c.addGroupLocked(strings.Clone(name))
	named = maps.Clone(named)
	named[g.name] = g
	c.named.Store(&named)
	c.publishLocked()
	return g
}

func (c *Controller) addGroupLocked(name string) *group {
	g := &group{ctrl: c, name: name, state: c.engine.AddGroup(name), shards: make([]tally, min(4*runtime.GOMAXPROCS(0), maxShards))}
	// The pool tends to give a record back to the CPU that last used it, so a
	// record's shard stays in that CPU's cache.
	g.records.New = func() any {
		r := &record{group: g, shard: &g.shards[g.dealt.Add(1)%uint32(len(g.shards))]}
		r.request.Owner = r
		return r
	}
	g.hint.Store(int64(g.state.RetryHint()))
	c.groups = append(c.groups, g)
	slices.SortFunc(c.groups, func(a, b *group) int { return strings.Compare(a.name, b.name) })
	return g
}

// publishLocked tells the fast path of each group what it may do.
func (c *Controller) publishLocked() {
	sheds, pacing := c.pressure.CPUShare > 0, c.engine.Pacing() && c.config.Mode == Enforce
	strained := sheds || pacing
	for _, g := range c.groups {
		g.strained = c.engine.Strained(g.state)
		strained = strained || g.strained
		var bits uint32 // without the supervisor, the next request has to start it
		switch {
		case g.strained:
		case c.config.Mode == Off:
			bits = math.MaxUint32
		case c.supervised:
			bits = uint32(g.state.Stride() - 1)
		}
		store(&g.fastBits, bits)
		g.batches.open(c.engine.Batch(g.state))
		store(&g.hint, int64(g.state.RetryHint()))
		if g.state.Untracked = 0; c.config.MaxConcurrency > 0 {
			g.state.Untracked = g.untrackedLocked()
		}
	}
	store(&c.cpuSheds, sheds)
	store(&c.strained, strained)
	store(&c.pacing, pacing)
}

// syncLocked closes the fast path as soon as the engine needs to see every request.
func (g *group) syncLocked() {
	if c := g.ctrl; !g.strained && (c.engine.Strained(g.state) || (c.engine.Pacing() && !c.strained.Load())) {
		c.publishLocked()
	}
}

// store spares the CPUs that read a value a write that changes nothing.
func store[T comparable](shared interface {
	Load() T
	Store(T)
}, value T) {
	if shared.Load() != value {
		shared.Store(value)
	}
}

// untrackedLocked returns the number of fast requests in flight.
func (g *group) untrackedLocked() int {
	// Ends are read before starts, so that the difference is never negative.
	finished, admitted := g.adopted, uint64(0)
	for i := range g.shards {
		finished += g.shards[i].totalFinished()
	}
	for i := range g.shards {
		admitted += g.shards[i].totalAdmitted()
	}
	return int(admitted - finished)
}
