package engine

import "time"

// hangUps learns how long a route's callers who send no deadline wait, from the ages at which
// they leave. A request that outlives that age refutes it, so impatient callers do
// not speak for patient ones.
type hangUps struct {
	age   time.Duration
	count int // of those who left at about that age
	last  time.Time
}

func muchOlder(age, than time.Duration) bool {
	return age > duration(than.Seconds()*(1+tolerance))+TickEvery
}

func (h *hangUps) left(now time.Time, age time.Duration) {
	switch {
	case muchOlder(age, h.age) || now.Sub(h.last) > 2*max(calm, 2*h.age):
		*h = hangUps{age, 1, now}
	case !muchOlder(h.age, age):
		*h = hangUps{max(age, h.age), h.count + 1, now}
	}
}

func (h *hangUps) answered(age time.Duration) {
	if muchOlder(age, h.age) {
		h.age, h.count = age, 0
	}
}

func (h *hangUps) known() bool { return h.count > 1 }

// patience is how long the request's caller waits in all, or 0 if that is not known.
func (r *Request) patience(arrived time.Time) time.Duration {
	switch h := &r.route.hangUps; {
	case !r.Due.IsZero():
		return max(r.Due.Sub(arrived), timerNoise)
	case h.known():
		return max(h.age, timerNoise)
	}
	return 0
}
