package engine

import (
	"iter"
	"math"
	"math/rand/v2"
	"sort"
	"time"
)

// arrivals yields the times at which requests are due. It steps through the
// expected number of arrivals, by one or by an exponential draw, and maps each
// step back to a time, so that ramps and changes of stage are exact.
func arrivals(stages []Stage, even bool, random *rand.Rand) iter.Seq[time.Duration] {
	step, first := random.ExpFloat64, 0.0
	if even {
		step = func() float64 { return 1 }
	} else {
		first = step()
	}
	return func(yield func(time.Duration) bool) {
		var begin time.Duration
		next, previous := first, 0.0
		for _, s := range stages {
			from := s.Rate
			if s.Ramp {
				from = previous
			}
			slope := (s.Rate - from) / s.Duration.Seconds()
			expected := (from + s.Rate) / 2 * s.Duration.Seconds()
			for ; next < expected-1e-6; next += step() {
				// The root of from·t + slope·t²/2 = next, in the form that
				// holds for a slope of zero too.
				var seconds float64
				if next > 0 {
					seconds = 2 * next / (from + math.Sqrt(max(0, from*from+2*slope*next)))
				}
				if !yield(begin + min(time.Duration(math.Round(seconds*1e9)), s.Duration-1)) {
					return
				}
			}
			next, previous, begin = next-expected, s.Rate, begin+s.Duration
		}
	}
}

// mix holds the running sums of the requests' weights.
type mix []float64

func newMix(requests []Request) mix {
	m := make(mix, len(requests))
	var sum float64
	for i, r := range requests {
		sum += r.Weight
		m[i] = sum
	}
	return m
}

// at returns the index of the request at a fraction of the total weight.
func (m mix) at(fraction float64) int { return sort.SearchFloat64s(m, fraction*m[len(m)-1]) }
