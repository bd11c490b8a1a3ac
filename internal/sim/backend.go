package sim

import "time"

// backend is the running form of a [Backend].
type backend struct {
	Backend
	*clock
	busy, lined int
	line        []*job
}

// job is one use of the backend.
type job struct {
	work   time.Duration
	inLine bool
	began  func() // may be nil
	done   func()
}

func (b *backend) submit(j *job) {
	j.inLine, b.lined, b.line = true, b.lined+1, append(b.line, j)
	b.fill()
}

// abandon takes a job out of the line, if its handler notices that it should.
func (b *backend) abandon(j *job) {
	if j.inLine && b.Heedful {
		j.inLine, b.lined = false, b.lined-1
		j.done()
	}
}

func (b *backend) fill() {
	for b.lined > 0 && (b.Workers == 0 || (b.busy < b.Workers && !b.Commit) || b.busy == 0) {
		group := []*job{b.next()}
		for b.Commit && b.lined > 0 && len(group) < b.Workers {
			group = append(group, b.next())
		}
		b.busy++
		b.at(b.finish(group), func() {
			b.busy--
			b.fill()
			for _, j := range group {
				j.done()
			}
		})
	}
}

func (b *backend) next() *job {
	for !b.line[0].inLine {
		b.line = b.line[1:]
	}
	j := b.line[0]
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
