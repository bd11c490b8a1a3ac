package sim

import (
	"container/heap"
	"time"
)

// clock runs events in the order of their times, and of their scheduling.
type clock struct {
	now       time.Duration
	events    events
	scheduled int
}

type event struct {
	at    time.Duration
	order int
	do    func()
}

var epoch = time.Unix(1<<30, 0)

func (c *clock) time() time.Time { return epoch.Add(c.now) }

func (c *clock) at(at time.Duration, do func()) {
	c.scheduled++
	heap.Push(&c.events, &event{max(at, c.now), c.scheduled, do})
}

func (c *clock) after(d time.Duration, do func()) { c.at(c.now+d, do) }

func (c *clock) runUntil(end time.Duration) {
	for len(c.events) > 0 && c.events[0].at <= end {
		e := heap.Pop(&c.events).(*event)
		c.now = e.at
		e.do()
	}
}

// events is a heap, the earliest first.
type events []*event

func (h events) Len() int      { return len(h) }
func (h events) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *events) Push(e any)   { *h = append(*h, e.(*event)) }

func (h events) Less(i, j int) bool {
	return h[i].at < h[j].at || (h[i].at == h[j].at && h[i].order < h[j].order)
}

func (h *events) Pop() any {
	e := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return e
}
