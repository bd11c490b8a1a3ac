package admission

import (
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

// Request describes one piece of work. The zero value is a first attempt at
// normal priority.
type Request struct {
	// Priority decides who is refused first.
	Priority priority.Level
	// Cohort decides who is refused first within a priority. Give the cohort of
	// the task that the request is part of, or none: the newest request then goes
	// first, or a cohort is drawn if those that it waits with have them.
	Cohort priority.Cohort
	// Route names the kind of work, such as "GET /accounts/{id}", so that slow
	// and quick kinds are each judged by their own latency. Past [MaxRoutes]
	// names in a group, the further ones count as unnamed.
	Route string
	// Group names the bottleneck that the work meets. Each group has its own
	// limit and queue. Past [MaxGroups] names, the further ones join the
	// unnamed group.
	Group string
	// Tenant names on whose behalf the work is done. Within a priority, the
	// tenant that uses the most time is refused first. It must rest on verified
	// identity. Requests without one rank with the lightest.
	Tenant string
	// Retry marks a repeated attempt. Under overload it waits behind first
	// attempts.
	Retry bool
	// Stream marks work that is expected to be long-lived. Under overload it
	// waits behind other work.
	Stream bool
	// Size is the size of the request's input in bytes, if that is known. As much
	// memory is reserved for it, until the route is seen to hold more or less.
	// Buffered says that the input is in memory already, and so also while it waits.
	Size     int64
	Buffered bool
	// Deadline is when the caller stops waiting, if that is known and sooner
	// than the context's deadline. It informs admission and cancels nothing.
	// A waiter is refused within 5 ms of it, or within 0.2 s among thousands.
	Deadline time.Time
	// OnQueue, if set, is called once when the request has to wait, on the
	// goroutine that called Acquire. It must not block.
	OnQueue func()
}

// Bounds on the names that a controller keeps statistics for.
const (
	MaxRoutes = engine.MaxRoutes
	MaxGroups = 64
)

// Outcome says how admitted work ended, and so what the limit may learn from it.
type Outcome uint8

// The outcomes. Only work that was done teaches a latency. Failed and abandoned
// work is evidence of overload if it had run longer than usual.
const (
	// Succeeded is work that was done and answered.
	Succeeded Outcome = iota
	// Declined is work that was answered with the caller's error, such as an
	// HTTP 4xx. It counts as done unless it was much quicker than usual.
	Declined
	// Failed is work that ended in the server's own error or a panic.
	Failed
	// Abandoned is work whose deadline passed or whose caller left.
	Abandoned
)

// OutcomeCount is the number of outcomes; they run from 0 to OutcomeCount-1.
const OutcomeCount = engine.OutcomeCount

// String returns the outcome's name in lower case.
func (o Outcome) String() string {
	return [OutcomeCount]string{"succeeded", "declined", "failed", "abandoned"}[min(o, Abandoned)]
}
