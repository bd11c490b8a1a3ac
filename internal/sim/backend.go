package sim

import (
	"math/rand/v2"
	"slices"
	"sort"
	"time"
)

// backend is the running form of a [Backend].
type backend struct {
	Backend
	*clock
	busy, lined int
	line        []*job
	random      *rand.Rand
	deliver     func(answer func())

	// A shared backend keeps its jobs in the line, the first to end first.
	progress, since time.Duration // the work that a job there from the start would have had, as of a time
	changes         int
}

// job is one use of the backend.
type job struct {
	work   time.Duration
	ends   time.Duration // at this progress of a shared backend
	inLine bool
	began  func() // may be nil
	done   func()
}

func (b *backend) submit(j *job) {
	if b.Order == Shared {
		b.share(func() {
			j.ends = b.progress + j.work
			b.line = slices.Insert(b.line, sort.Search(len(b.line), func(i int) bool { return b.line[i].ends > j.ends }), j)
		})
		return
	}
	j.inLine, b.lined, b.line = true, b.lined+1, append(b.line, j)
	b.fill()
}

// abandon takes a job out of the line, if its handler notices that it should.
func (b *backend) abandon(j *job) {
	switch {
	case !b.Heedful:
	case b.Order == Shared:
		if i := slices.Index(b.line, j); i >= 0 {
			b.share(func() { b.line = slices.Delete(b.line, i, i+1) })
			j.done()
		}
	case j.inLine:
		j.inLine, b.lined = false, b.lined-1
		j.done()
	}
}

// share changes the jobs of a shared backend, and works out anew when the first will end.
func (b *backend) share(change func()) {
	speed := func() float64 { return min(float64(b.Workers)/float64(max(len(b.line), 1)), 1) }
	stalled := max(min(b.now, b.StallAt+b.StallFor)-max(b.since, b.StallAt), 0)
	b.progress, b.since = b.progress+scale(b.now-b.since-stalled, speed()), b.now
	change()
	if b.changes++; len(b.line) == 0 {
		return
	}
	changes, end := b.changes, b.now+scale(b.line[0].ends-b.progress, 1/speed())
	if end > b.StallAt {
		end += max(b.StallAt+b.StallFor-max(b.now, b.StallAt), 0)
	}
	b.at(end, func() {
		if j := b.line; b.changes == changes {
			b.share(func() { b.line = j[1:] })
			j[0].done()
		}
	})
}

func (b *backend) fill() {
	for b.lined > 0 && (b.Workers == 0 || (b.busy < b.Workers && !b.Commit) || b.busy == 0) {
		group := []*job{b.next()}
		for b.Commit && b.lined > 0 && len(group) < b.Workers {
			group = append(group, b.next())
		}
		b.busy++
		answer := func() {
			b.busy--
			b.fill()
			for _, j := range group {
				j.done()
			}
		}
		b.at(b.finish(group), func() { b.deliver(answer) })
	}
}

func (b *backend) next() *job {
	var j *job
	for j == nil || !j.inLine {
		if b.Order == AtRandom {
			i := b.random.IntN(len(b.line))
			b.line[0], b.line[i] = b.line[i], b.line[0]
		}
		j, b.line = b.line[0], b.line[1:]
	}
	if j.inLine, b.lined = false, b.lined-1; j.began != nil {
		j.began()
	}
	return j
}

// finish returns when work that starts now will end.
func (b *backend) finish(group []*job) time.Duration {
	factor, start := 1.0, b.now
	if b.Workers > 0 {
		size := float64(b.Workers)
		factor = min(1+b.Crowding*max(float64(b.lined)/size-1, 0), 5) * (1 - b.PerRow*(1-float64(len(group))/size))
	}
	if start >= b.StallAt {
		start = max(start, b.StallAt+b.StallFor)
	}
	return start + scale(group[0].work, factor)
}
