package engine

import (
	"time"

	"github.com/headgate-go/headgate/lifo"
	"github.com/headgate-go/headgate/priority"
)

// Reason says why a request was refused; None says that it was not. The others
// are in the order of package admission's.
type Reason uint8

// The reasons.
const (
	None Reason = iota
	QueueTimeout
	QueueFull
	CPU
	Expired
	Doomed
	Canceled
	Closed
	Memory
	ReasonCount = iota - 1
)

// Outcome says how admitted work ended, as in package admission.
type Outcome uint8

// The outcomes.
const (
	Succeeded Outcome = iota
	Declined
	Failed
	Abandoned
	OutcomeCount = iota
)

// Kind orders the requests of one priority and cost.
type Kind uint8

// The kinds, in the order in which they start.
const (
	First    Kind = iota // a first attempt
	Retry                // a repeated attempt
	Stream               // long-lived work
	Consumer             // a queue consumer, which waits in order and is never shed
)

// Class describes an arriving request.
type Class struct {
	Level         priority.Level
	Cohort        priority.Cohort
	Kind          Kind
	Route, Tenant string
	// Weight is the number of requests that this one stands for in a sample or a batch.
	Weight int
	// Size and Buffered are as in admission.Request.
	Size     int64
	Buffered bool
	// Dead is Expired or Canceled if nobody waits for the answer any more.
	Dead Reason
}

// Phase is where a request is in its life.
type Phase uint8

// The phases.
const (
	Done      Phase = iota // refused or finished
	Waiting                // in the queue
	Running                // at work
	Silent                 // a stream that has sent nothing for a while
	Pausing                // it has just begun to wait for a slow client
	Paused                 // it has waited for its client for over a latency
	Resuming               // its client is ready, and it waits for the ceiling
	Streaming              // an open stream
)

// holdsSlot reports whether the request counts against the ceiling.
func (p Phase) holdsSlot() bool { return p == Running }

// loads reports whether the request counts against the adaptive limit. A silent
// stream may be waiting for a pool. A pause counts for a moment, or requests
// that pause at once would let the whole queue in behind them.
func (p Phase) loads() bool { return p == Running || p == Silent || p == Pausing }

// open reports whether the request has been admitted and holds no slot.
func (p Phase) open() bool { return p > Running }

// Owner is told when a request's wait in the queue, or to resume, has ended.
type Owner interface{ Wake() }

// Request is the engine's record of one request. The driver owns it, sets the
// first three fields before Arrive, and may use it again once it is Done.
type Request struct {
	Owner Owner
	// Due is when the caller stops waiting; zero for never.
	Due time.Time
	// Left is closed when the caller leaves. It may be nil.
	Left <-chan struct{}

	// Reason is why it was refused, and Waited how long it queued.
	Reason Reason
	Waited time.Duration
	// Cutoff is for its caller, as in package admission.
	Cutoff priority.Cohort
	// HeldUp is its time in dependencies that limit their own load. The driver
	// may set it before Finish.
	HeldUp time.Duration

	phase      Phase
	level      uint8 // the index of its priority
	retry      bool
	underLimit bool // its route was limited when it started
	suspected  bool // it has been seen to be late while it ran
	hung       bool // it has been passed over for so long that it is no part of the crowd
	lost       bool // its caller is known to have left while it ran
	learnt     bool // its latency has been taken, at a pause
	stale      bool // it was lost for the sake of the queue or of an earlier limit
	cohort     priority.Cohort
	weight     float32 // the requests that it stands for in a sample
	demand     float32 // the requests that it stands for in the load figure
	group      *Group
	route      *route // nil if it was admitted without the engine
	lane       *lane  // that it waits or waited in
	entry      lifo.Entry[*Request]
	place      int32 // in the engine's watch list, from 1

	memory  memoryDemand
	tenant  mark       // its place in the group's usage by tenant
	charged [2]float32 // to its route, by resource

	// Its time at work before its first pause, and before it last began to load the server.
	beforePause, unseen time.Duration

	// These describe the moment when it began to load the server.
	started    time.Time // moved later by the length of each pause
	paused     time.Time // when its present pause began, or zero
	done       progress
	sequence   uint32  // among its route's starts
	epoch      uint32  // of the limit
	peers      int32   // its route's requests at work, with itself
	groupPeers int32   // the same for its group
	crowd      int32   // the same for the limited routes, if its route is one
	rate       float32 // its route's answers a second
}

// Phase returns where the request is in its life.
func (r *Request) Phase() Phase { return r.phase }

// callerLeft reports whether nobody waits for the answer any more.
func (r *Request) callerLeft(now time.Time) bool {
	select {
	case <-r.Left:
		return true
	default:
		return !r.Due.IsZero() && !now.Before(r.Due)
	}
}
