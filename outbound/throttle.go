package outbound

import (
	"math"
	"time"

	"github.com/headgate-go/headgate/priority"
)

const (
	// throttleMemory is the time in which the counts decay to 1/e. It spans
	// several of the one-second windows that rate limiters commonly use.
	throttleMemory = 3 * time.Second
	throttleStep   = 100 * time.Millisecond // between two decays
	// minRefusals must be in a priority's count before it is throttled. A caller
	// that makes under seven calls a second never gets there.
	minRefusals = 20
	// assumedAccepted is added to each priority's accepted calls. It keeps some
	// going out while all are refused, so that a recovery is seen.
	assumedAccepted = 2
)

// throttle holds back a share of the calls to a dependency that is refusing
// most of them.
//
// The client-side throttle in Google's SRE book sends twice what is accepted.
// That falls to nothing if the dependency refuses over half of the calls however
// few are sent, as it does when another caller or one customer is the cause. So
// it is only a floor here, and the share sent follows the share accepted.
type throttle struct {
	levels  [priority.Count]throttleCounts
	decayed time.Time

	lastRefusal time.Time
	lastHint    time.Duration
}

// throttleCounts are decaying counts for one priority.
type throttleCounts struct{ calls, accepted, refused float64 }

func (t *throttle) decay(now time.Time) {
	elapsed := now.Sub(t.decayed)
	if elapsed < throttleStep {
		return
	}
	t.decayed = now
	keep := math.Exp(-float64(elapsed) / float64(throttleMemory))
	for i, c := range t.levels {
		t.levels[i] = throttleCounts{c.calls * keep, c.accepted * keep, c.refused * keep}
	}
}

// offer counts a call, and returns the share of such calls to send.
func (t *throttle) offer(now time.Time, level priority.Level, internal bool) float64 {
	share := t.share(now, level, internal)
	t.levels[level.Index()].calls++
	return share
}

func (t *throttle) share(now time.Time, level priority.Level, internal bool) float64 {
	t.decay(now)
	own := t.levels[level.Index()]
	if own.refused < minRefusals {
		return 1
	}
	acceptance := (own.accepted + assumedAccepted) / (own.accepted + assumedAccepted + own.refused)

	// An internal service refuses cheaply and chooses what to serve, so it is
	// throttled gently, once it refuses two calls in three. A third party is
	// throttled steeply, once it refuses half.
	share := 3 * acceptance
	if !internal {
		share = 4 * acceptance * acceptance
	}
	if share >= 1 {
		return 1
	}

	// A third party refuses all priorities alike. What it accepts goes to the
	// higher ones first.
	accepted, calls := 0.0, 1.0
	for i, c := range t.levels {
		accepted += c.accepted
		if i >= level.Index() {
			calls += c.calls
		}
	}
	return min(max(share, 2*accepted/calls), 1)
}

func (t *throttle) accepted(now time.Time, level priority.Level) {
	t.decay(now)
	t.levels[level.Index()].accepted++
}

func (t *throttle) refused(now time.Time, level priority.Level, hint time.Duration) {
	t.decay(now)
	t.levels[level.Index()].refused++
	t.lastRefusal, t.lastHint = now, hint
}
