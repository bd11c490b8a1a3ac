package outbound

import (
	"math/rand/v2"
	"time"
)

const (
	breakerWindow      = 10 * time.Second
	breakerMinAttempts = 20
	cooldown           = 5 * time.Second
	// cooldownJitter keeps a fleet that opened together from probing together.
	cooldownJitter = time.Second
	// probeGrace is the time for a probe that has timed out to report it.
	probeGrace = 100 * time.Millisecond
)

// BreakerState says whether the circuit breaker lets calls through.
type BreakerState uint8

// The states. A policy without a breaker is always [BreakerClosed].
const (
	BreakerClosed   BreakerState = iota // calls go through
	BreakerHalfOpen                     // one probe at a time goes through
	BreakerOpen                         // calls fail at once
)

// String returns "closed", "half_open" or "open".
func (s BreakerState) String() string {
	return [...]string{"closed", "half_open", "open"}[min(s, BreakerOpen)]
}

// MarshalText returns the state's word.
func (s BreakerState) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// breaker is a circuit breaker. It counts an attempt at the time when it ends,
// so that slow failures stay inside the window, and it waits for a probe only
// as long as the probe's timeout. The zero value is closed.
type breaker struct {
	state BreakerState
	// generation advances each time that the breaker opens or closes, so that
	// attempts which began before are ignored.
	generation uint64
	openings   uint64

	seconds  [breakerWindow / time.Second]breakerCounts // while closed
	coolsAt  time.Time                                  // while open
	probe    uint64                                     // the number of the latest probe
	probeDue time.Time                                  // while half open: when the next probe may start
	// probeResponded is set once the probe's body or stream has begun. If that
	// has not failed by probeDue, the probe has succeeded.
	probeResponded bool
}

// breakerCounts counts the attempts that ended in one second, or in the window.
type breakerCounts struct {
	unix             int64
	attempts, faults int
	partialFaults    int // these are among the faults
	peakSuccesses    int // the most in one second
}

// permit identifies an attempt that the breaker allowed.
type permit struct {
	valid      bool
	generation uint64
	probe      uint64 // zero unless the attempt is a probe
}

// stateAt makes the changes that only need time to pass.
func (b *breaker) stateAt(now time.Time) BreakerState {
	switch {
	case b.state == BreakerOpen && !now.Before(b.coolsAt):
		b.state, b.probeDue, b.probeResponded = BreakerHalfOpen, now, false
	case b.state == BreakerHalfOpen && b.probeResponded && !now.Before(b.probeDue):
		b.close()
	}
	return b.state
}

// allow decides on an attempt that has the given timeout.
func (b *breaker) allow(now time.Time, timeout time.Duration) permit {
	switch state := b.stateAt(now); {
	case state == BreakerClosed:
		return permit{valid: true, generation: b.generation}
	case state == BreakerHalfOpen && !now.Before(b.probeDue):
		b.probe++
		b.probeDue = now.Add(timeout).Add(probeGrace)
		return permit{valid: true, generation: b.generation, probe: b.probe}
	default:
		return permit{}
	}
}

func (b *breaker) isProbing(p permit) bool {
	return p.valid && b.state == BreakerHalfOpen && p.generation == b.generation && p.probe == b.probe
}

// responded notes that an attempt's body or stream has begun, and gives it until
// due to fail.
func (b *breaker) responded(p permit, due time.Time) {
	if b.isProbing(p) {
		b.probeResponded, b.probeDue = true, due.Add(probeGrace)
	}
}

// record takes the verdict on an attempt. A refusal shows that the dependency is
// alive, so it counts as a success here.
func (b *breaker) record(now time.Time, p permit, v verdict) {
	switch {
	case !p.valid || p.generation != b.generation:
	case v == inconclusive:
		if b.isProbing(p) {
			b.probeDue, b.probeResponded = time.Time{}, false
		}
	case p.probe != 0 && v.isFault():
		b.open(now)
	case p.probe != 0:
		b.close()
	default:
		b.count(now, v)
	}
}

func (b *breaker) count(now time.Time, v verdict) {
	unix := now.Unix()
	second := &b.seconds[uint64(unix)%uint64(len(b.seconds))]
	if second.unix != unix {
		*second = breakerCounts{unix: unix}
	}
	if second.attempts++; v == success {
		second.peakSuccesses++
	}
	if !v.isFault() {
		return
	}
	second.faults++
	if v == partialFault {
		second.partialFaults++
	}
	// Half of the attempts must be faults. A partial one counts two thirds, so that
	// one frozen replica of two does not cut off the other.
	if total := b.recent(now); total.attempts >= breakerMinAttempts && 2*(3*total.faults-total.partialFaults) >= 3*total.attempts {
		b.openings++
		b.open(now)
	}
}

// recent returns the counts for the window.
func (b *breaker) recent(now time.Time) (total breakerCounts) {
	for _, second := range b.seconds {
		if age := now.Unix() - second.unix; age >= 0 && age < int64(len(b.seconds)) {
			total.attempts += second.attempts
			total.faults += second.faults
			total.partialFaults += second.partialFaults
			total.peakSuccesses = max(total.peakSuccesses, second.peakSuccesses)
		}
	}
	return total
}

func (b *breaker) open(now time.Time) {
	b.state, b.coolsAt = BreakerOpen, now.Add(cooldown+1+rand.N(cooldownJitter))
	b.generation++
}

func (b *breaker) close() {
	b.state = BreakerClosed
	b.generation++
	clear(b.seconds[:])
}

// cooldownLeft is zero unless the breaker is open.
func (b *breaker) cooldownLeft(now time.Time) time.Duration {
	if b.state != BreakerOpen {
		return 0
	}
	return max(b.coolsAt.Sub(now), 0)
}
