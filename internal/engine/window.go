package engine

import (
	"math"
	"time"
)

// window sums up the requests that have ended under one limit.
type window struct {
	// It opens once the requests that a change of limit has disturbed are gone.
	opened  time.Time
	skipped int
	backlog bool

	answers, timeouts int
	// stale sums the baselines of requests that had used up their callers' patience before they started.
	stale                             float64
	crowd, overtaken, overtakenByLate int
	// Sums in seconds: the time held by all, and the answers' baselines with
	// their squares and variances.
	held, baseline, baselineSquares, variance float64
	// excess is the last latency less its baseline, and jumps sums the squares of its changes.
	excess, jumps float64
}

func (w *window) addTimeout(crowd int, age time.Duration) {
	w.timeouts, w.crowd, w.held = w.timeouts+1, w.crowd+crowd, w.held+age.Seconds()
}

func (w *window) addAnswer(crowd, overtaken int, late bool, latency time.Duration, base *baseline) {
	if late {
		w.overtakenByLate += overtaken
	}
	mean := max(base.mean, time.Microsecond).Seconds()
	excess := latency.Seconds() - mean
	if w.answers > 0 {
		w.jumps += (excess - w.excess) * (excess - w.excess)
	}
	w.answers, w.crowd, w.overtaken, w.excess = w.answers+1, w.crowd+crowd, w.overtaken+overtaken, excess
	w.held += max(latency, time.Microsecond).Seconds()
	w.baseline, w.baselineSquares, w.variance = w.baseline+mean, w.baselineSquares+mean*mean, w.variance+base.variance
}

// figures is what a window says of the server at one concurrency.
type figures struct {
	ended int
	// whole says that the window is long enough to be typical.
	whole bool
	// crowd is the mean number at work when a request started, and slowdown the
	// latency over the routes' baselines. Work that timed out counts as delay.
	crowd, slowdown float64
	// noise is the relative standard error of throughput.
	noise float64
	// parallel is about the least number that the server works on at once.
	parallel float64
	// Uneven work ends out of order, and so shows by itself whether there is surely
	// a queue behind the handler, or surely room.
	queue, room bool
	// timedOut is the share of the requests that did.
	timedOut float64
	// backlog says that enough requests waited to fill a higher limit.
	backlog bool
	demand
}

// demand says how far the requests outrun the limit.
type demand uint8

const (
	absorbed  demand = iota
	longQueue        // they wait so long that a trial adds little to it
	losses
)

func (w *window) figures(d demand, tight bool) figures {
	f := figures{ended: w.answers + w.timeouts, backlog: w.backlog, demand: d}
	f.crowd, f.timedOut = float64(w.crowd)/float64(f.ended), float64(w.timeouts)/float64(f.ended)
	if n := float64(w.answers); n > 0 {
		f.slowdown = w.held / w.baseline
		f.parallel = 1 + parallelPerOvertaken*float64(w.overtaken)/n
		late := 1 + parallelPerOvertaken*float64(w.overtakenByLate)/n
		if !tight { // a cautious limit leaves a queue, so an answer that is not late did not meet it
			f.parallel = late
		}
		// Noise comes from the work, and not from the wait, which neighbours share.
		// The jumps between neighbours have twice the work's variance, so they bound
		// it with room to spare. The mix of routes matters as far as they wait.
		squared := w.baseline * w.baseline
		work := min(w.variance, 2*w.jumps) / squared
		mix := (w.baselineSquares/squared - 1/n) * math.Pow(max(1-1/f.slowdown, 0), 2)
		if uneven := work*n >= unevenWork && w.overtaken > 0 && w.answers >= 3*minWindow; uneven {
			f.queue, f.room = f.crowd > parallelPerOvertaken*f.parallel, late*headroom > f.crowd
		}
		f.noise = math.Sqrt(max(work+mix+f.timedOut/n, 0)) + w.stale/(w.baseline+w.stale)
	}
	return f
}

// throughput follows from Little's law, which unlike a count does not suffer when
// requests end in clumps. Its unit is baselines of work a second, so a change in
// the mix of routes does not move it.
func (f figures) throughput() float64 { return f.crowd / f.slowdown }

// precise reports whether more requests would add little.
func (f figures) precise() bool { return f.noise <= precision || f.ended >= maxWindow }
