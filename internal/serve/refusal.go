package serve

import (
	"errors"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/priority"
)

// Refusal is everything that the answer to a refused request depends on.
type Refusal struct {
	Reason admission.Reason
	// Hint is how long the caller should stay away, in whole milliseconds; zero
	// if there is no advice.
	Hint time.Duration
	// Proof is set if the answer may say that the request never ran.
	Proof bool
	// Throttle asks for 429 or RESOURCE_EXHAUSTED.
	Throttle bool
	// Cutoff is 0 if the caller is not to be told of one. It is no part of an
	// answer in [Answers].
	Cutoff priority.Cohort
}

// Refusal describes the answer to an error from [Admitter.Admit] or
// [Admitter.Screen].
func (r *Request) Refusal(err error, throttle bool) Refusal {
	refusal, ok := errors.AsType[*admission.Refusal](err)
	if !ok {
		refusal = &admission.Refusal{Reason: admission.Closed}
	}
	hint, _ := roundHint(refusal.RetryAfter)
	answer := Refusal{Reason: refusal.Reason, Hint: hint, Proof: !r.resent, Throttle: throttle}
	if r.wantsCutoff {
		answer.Cutoff = refusal.Cutoff
	}
	return answer
}

// Explain says in a sentence why the request was refused. It does not say that
// the request never ran, which only the proof may.
func (r Refusal) Explain() string {
	switch r.Reason {
	case admission.QueueTimeout:
		return "The server is overloaded and could not start the request in time."
	case admission.QueueFull:
		return "The server is overloaded and its queue is full."
	case admission.CPU:
		return "The server is short of CPU and is refusing low-priority requests."
	case admission.Memory:
		return "The server is short of memory."
	case admission.Expired:
		return "The deadline of the request has passed."
	case admission.Doomed:
		return "The server is overloaded and the request has too little time left."
	case admission.Canceled:
		return "The caller has left."
	default:
		return "The server is shutting down."
	}
}

// Hints keep their six leading bits, so that there are few enough answers to
// keep them all, and still 32 steps of jitter between any hint and its double.
const (
	hintBits    = 6
	maxHintBits = 20 // about 17 minutes
	hintSteps   = (maxHintBits-hintBits+2)<<(hintBits-1) + 1
)

// roundHint rounds a hint up to the next step, by 3% at most, and numbers it.
func roundHint(hint time.Duration) (rounded time.Duration, step int) {
	hint = min(max(hint, 0), time.Millisecond<<maxHintBits)
	ms := uint((hint + time.Millisecond - 1) / time.Millisecond)
	shift := max(bits.Len(ms)-hintBits, 0)
	leading := (ms + 1<<shift - 1) >> shift
	return time.Duration(leading<<shift) * time.Millisecond, shift<<(hintBits-1) + int(leading)
}

// Answers keeps a protocol's answer to each refusal, so that an overloaded
// server encodes nothing twice. Its size is fixed. The zero value is empty.
type Answers[T any] struct {
	table [admission.ReasonCount][4][hintSteps]atomic.Pointer[T]
}

// Get returns the answer to r, from build the first time. Callers share it and
// must not change it.
func (a *Answers[T]) Get(r Refusal, build func(Refusal) *T) *T {
	kind := 0
	if r.Proof {
		kind |= 1
	}
	if r.Throttle {
		kind |= 2
	}
	_, step := roundHint(r.Hint)
	place := &a.table[min(r.Reason, admission.ReasonCount-1)][kind][step]
	answer := place.Load()
	if answer == nil {
		answer = build(r)
		place.Store(answer)
	}
	return answer
}

// StatusDetails is the trailer in which a gRPC status's details travel, the
// proof of refusal among them.
const StatusDetails = "grpc-status-details-bin"
