package sim

import "time"

// clock runs events in the order of their times, and of their scheduling.
type clock struct {
	now       time.Duration
	later     []event // a binary heap, the earliest first
	due       []func()
	scheduled int
}

type event struct {
	at    time.Duration
	order int
	do    func()
}

func (e *event) before(other *event) bool {
	return e.at < other.at || (e.at == other.at && e.order < other.order)
}

// Only differences of time matter, and they are quicker to take with a monotonic reading.
var epoch = time.Now()

func (c *clock) time() time.Time { return epoch.Add(c.now) }

func (c *clock) at(at time.Duration, do func()) {
	if at <= c.now {
		c.due = append(c.due, do)
		return
	}
	c.scheduled++
	c.later = append(c.later, event{at, c.scheduled, do})
	for h, i := c.later, len(c.later)-1; i > 0 && h[i].before(&h[(i-1)/2]); i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
}

func (c *clock) after(d time.Duration, do func()) { c.at(c.now+d, do) }

func (c *clock) runUntil(end time.Duration) {
	for {
		for i := 0; i < len(c.due); i++ {
			c.due[i]()
		}
		if c.due = c.due[:0]; len(c.later) == 0 || c.later[0].at > end {
			return
		}
		for c.now = c.later[0].at; len(c.later) > 0 && c.later[0].at == c.now; {
			c.due = append(c.due, c.pop())
		}
	}
}

// pop takes the earliest event. With container/heap, the clock is a third of the simulation's time.
func (c *clock) pop() func() {
	do, last := c.later[0].do, len(c.later)-1
	c.later[0] = c.later[last]
	c.later = c.later[:last]
	for h, i, child := c.later, 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && h[child+1].before(&h[child]) {
			child++
		}
		if !h[child].before(&h[i]) {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	return do
}
