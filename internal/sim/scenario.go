// Package sim runs the real engine in a model server on virtual time, for
// scenarios too long, too large or too many for sockets.
//
// The model has CPUs with a Go-like scheduler and network poll (machine.go), one
// bottleneck behind the handler (backend.go), and callers (run.go). The engine is
// told nothing that a real server could not know. A run is a pure function of its
// [Scenario], but for the hashing of tenants.
package sim

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

// Scenario is a server, its callers and how long they run.
type Scenario struct {
	Seed     uint64
	Duration time.Duration
	// Bare leaves the engine out. Otherwise it runs in Mode, and enforces from
	// EnforceAt if that is set.
	Bare      bool
	Mode      engine.Mode
	EnforceAt time.Duration
	// Trace, if set, gets the engine's log.
	Trace func(line string)

	// CPUs is GOMAXPROCS; with 0, nothing takes CPU time. Hogs is the number of
	// goroutines that compute all the time.
	CPUs, Hogs int
	// Speed, if set, is the share of each CPU that the process gets.
	Speed Schedule
	// The process is stopped from PauseAt for PauseFor.
	PauseAt, PauseFor time.Duration

	Backend
	Flows []Flow
}

// Order is how a backend serves more requests than it has workers.
type Order uint8

// The orders.
const (
	// InOrder is first in, first out, as a channel, a semaphore and pgx's pool are.
	InOrder Order = iota
	// AtRandom picks any waiter, as database/sql does.
	AtRandom
	// Shared works on all of them at once, more slowly, as a database's CPUs do.
	Shared
)

// Backend is a pool of workers with a line in front, as a connection pool or a lock has.
type Backend struct {
	// Workers is the size of the pool; 0 means no bound.
	Workers int
	Order   Order
	// Heedful handlers leave the line when their caller gives up.
	Heedful bool
	// Crowding makes work slower by this share for each poolful that waits
	// beyond the first, up to five times, as contention for a lock does.
	Crowding float64
	// Commit makes it a group commit, which serves up to Workers requests in one
	// piece of work. PerRow is the share of its time that grows with its size.
	Commit bool
	PerRow float64
	// Remote work keeps its worker until the process has read the answer from the network.
	Remote bool
	// No work ends from StallAt for StallFor.
	StallAt, StallFor time.Duration
}

// Flow is a stream of requests.
type Flow struct {
	Route  string
	Tenant func(*rand.Rand) string
	// Level picks each request's priority; nil means [Mix].
	Level func(*rand.Rand) priority.Level
	// Rate is the mean number of Poisson arrivals a second. From ClumpAt on,
	// they come Clump at a time, at the same mean rate.
	Rate    Schedule
	Clump   int
	ClumpAt time.Duration
	// Job, if it has workers, replaces Rate.
	Job Job

	// A handler waits Upload for its client, computes for half of Compute, spends
	// Service on a worker, waits Download for its client, and computes for the other half.
	Upload, Compute, Download time.Duration
	Service                   Service
	// ComputesLast puts all of Compute after the Service.
	ComputesLast bool
	// Aside requests spend their Service without a worker.
	Aside bool
	// Hanging is the share of requests that wait until their caller leaves.
	Hanging Schedule
	// Stream requests send their first message as soon as they have a worker.
	Stream bool
	// Calls, if set, is a request that the handler sends to its own server. That
	// request then spends this flow's Service, and needs none of its own.
	Calls *Flow

	// Timeout is how long a caller waits for an attempt, and Untold says that it
	// sends no deadline. Retries is how often it repeats a failed attempt, at once.
	Timeout time.Duration
	Untold  bool
	Retries int
}

func (f *Flow) computeFirst() time.Duration {
	if f.ComputesLast {
		return 0
	}
	return f.Compute / 2
}

// Job is a closed loop: from Start, each worker sends its next call when the
// last has ended, until Calls have been made.
type Job struct {
	Start          time.Duration
	Workers, Calls int
}

// Schedule is a figure that changes over a run.
type Schedule func(at time.Duration) float64

// Steady never changes.
func Steady(value float64) Schedule { return func(time.Duration) float64 { return value } }

// Then follows s until the given time, and is value from then on.
func (s Schedule) Then(from time.Duration, value float64) Schedule {
	return func(at time.Duration) float64 {
		if at < from {
			return s(at)
		}
		return value
	}
}

// Service draws the time that a request takes.
type Service func(at time.Duration, r *rand.Rand) time.Duration

// Fixed takes the given time, give or take 10%.
func Fixed(d time.Duration) Service {
	return func(_ time.Duration, r *rand.Rand) time.Duration { return scale(d, 0.9+0.2*r.Float64()) }
}

// Exponential takes the given time on average.
func Exponential(mean time.Duration) Service {
	return func(_ time.Duration, r *rand.Rand) time.Duration { return scale(mean, r.ExpFloat64()) }
}

// LogNormal takes the given time on average, with σ = 1, and at most ten times that.
func LogNormal(mean time.Duration) Service {
	const meanOverMedian = 1.623 // with that cap
	return func(_ time.Duration, r *rand.Rand) time.Duration {
		return min(scale(mean, math.Exp(r.NormFloat64())/meanOverMedian), 10*mean)
	}
}

// Cached takes the given time on average: a third of it nine times in ten, and
// otherwise seven times as long.
func Cached(mean time.Duration) Service {
	return func(_ time.Duration, r *rand.Rand) time.Duration {
		if r.IntN(10) == 0 {
			return 7 * mean
		}
		return mean / 3
	}
}

// Times multiplies the service time by a schedule.
func (s Service) Times(factor Schedule) Service {
	return func(at time.Duration, r *rand.Rand) time.Duration { return scale(s(at, r), factor(at)) }
}

// Plus adds a delay to the service time, from the given time on.
func (s Service) Plus(from, delay time.Duration) Service {
	return func(at time.Duration, r *rand.Rand) time.Duration {
		if at < from {
			return s(at, r)
		}
		return s(at, r) + delay
	}
}

// Mix is 10% critical, 60% normal and 30% low.
func Mix(r *rand.Rand) priority.Level {
	switch n := r.IntN(10); {
	case n == 0:
		return priority.Critical
	case n <= 6:
		return priority.Normal
	default:
		return priority.Low
	}
}

// Only is one level.
func Only(level priority.Level) func(*rand.Rand) priority.Level {
	return func(*rand.Rand) priority.Level { return level }
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }
