package outbound

import (
	"maps"
	"math/rand/v2"
	"time"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

const (
	// A cut-off applies once it has come with every answer for agreeFor, and with at
	// least agreeAnswers of them: enough to have heard from other replicas.
	agreeFor     = 100 * time.Millisecond
	agreeAnswers = 8
	// cutoffLife is how long a cut-off lasts after the last answer that carried it.
	cutoffLife = time.Second
	// Below the cut-off, one call in trickle is sent, and any call after trickleGap
	// with none sent. Their answers show when the overload has ended.
	trickle    = 256
	trickleGap = cutoffLife / 4
	// maxCutoffs bounds the targets and priorities that have a cut-off.
	maxCutoffs = 1024
)

// Target tells apart the calls that a dependency may shed differently.
type Target interface {
	// Target names the host and the route of a call, such as a gRPC method. It is
	// called only during an overload.
	Target() string
}

type cutoffKey struct {
	target string
	level  int
}

// cutoffs holds what an internal dependency has said of the cohorts that it refuses.
//
// One target may stand for several replicas, or for routes that the caller cannot
// tell apart. So the lowest recent cut-off counts, and one answer without any
// lifts it: a call is held back only if it would be refused wherever it went.
type cutoffs struct {
	entries map[cutoffKey]*cutoff
	swept   time.Time
}

// cutoff has the lowest values in two windows of answers.
type cutoff struct {
	previous, current    priority.Cohort
	answers              int // in the current window
	opened, heard, tried time.Time
	hint                 time.Duration // of the last refusal
}

func (c *cutoff) lapsed(now time.Time) bool { return now.Sub(c.heard) >= cutoffLife }

// value returns the lowest cohort to send, or 0. The cut-off may be nil.
func (c *cutoff) value(now time.Time) priority.Cohort {
	if c == nil || c.lapsed(now) {
		return 0
	}
	return min(c.previous, c.current)
}

// withholds decides on one call. The cut-off may be nil.
func (c *cutoff) withholds(now time.Time, cohort priority.Cohort) bool {
	if c == nil {
		return false
	}
	if cohort < c.value(now) && now.Sub(c.tried) < trickleGap && rand.N(trickle) != 0 {
		return true
	}
	c.tried = now
	return false
}

// hear takes the cut-off that came with an answer or a refusal.
func (t *cutoffs) hear(now time.Time, key cutoffKey, result *Result) {
	if now.Sub(t.swept) >= cutoffLife {
		t.swept = now
		maps.DeleteFunc(t.entries, func(_ cutoffKey, c *cutoff) bool { return c.lapsed(now) })
	}
	c := t.entries[key]
	switch {
	case result.Cutoff <= 1:
		delete(t.entries, key)
		return
	case c == nil && len(t.entries) >= maxCutoffs:
		return
	case c == nil || c.lapsed(now):
		c = &cutoff{current: result.Cutoff, opened: now, tried: now}
		t.entries[key] = c
	case c.answers >= agreeAnswers && now.Sub(c.opened) >= agreeFor:
		c.previous, c.current, c.answers, c.opened = c.current, result.Cutoff, 0, now
	}
	c.current, c.answers, c.heard = min(c.current, result.Cutoff), c.answers+1, now
	if result.RetryAfter > 0 {
		c.hint = result.RetryAfter
	}
}

// withheld returns, for each priority, the largest share of a target's cohorts
// that is being held back.
func (t *cutoffs) withheld(now time.Time) (shares [priority.Count]float64) {
	for key, c := range t.entries {
		shares[key.level] = max(shares[key.level], (float64(c.value(now))-1)/float64(priority.MaxCohort))
	}
	return shares
}

// findTarget names the call's target if a cut-off may concern it. It runs the
// adapter's code, so the lock must not be held.
func (r *run) findTarget(heard priority.Cohort) {
	if r.target == "" && r.call.Target != nil && r.Internal && (heard > 1 || r.policy.hasCutoffs.Load()) {
		r.target = r.call.Target.Target()
	}
}

// cutoffLocked returns the cut-off for the call, or nil.
func (r *run) cutoffLocked() *cutoff {
	if r.target == "" || r.NoBreaker {
		return nil
	}
	return r.policy.cutoffs.entries[cutoffKey{r.target, r.level.Index()}]
}

// limiting reports whether the dependency has lately said that it limits its load.
func (p *Policy) limiting(now time.Time) bool {
	return now.Sub(time.Unix(0, p.lastCutoff.Load())).Abs() < cutoffLife
}

// hearCutoff learns from an attempt. One that was given up says nothing, but has
// probably waited in the queue that other answers have told of.
func (r *run) hearCutoff(a *attempt) {
	p := r.policy
	switch {
	case a.result.Cutoff > 0:
		r.heldUp = true
		p.lastCutoff.Store(a.end.UnixNano())
	case a.result.Outcome != Answered:
		r.heldUp = r.heldUp || ((a.result.OutOfTime || a.canceled) && p.limiting(a.end))
		return
	}
	// Retries wait in a queue of their own, whose cut-off says nothing of first attempts.
	if r.findTarget(a.result.Cutoff); r.target == "" || a.Number > 1 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cutoffs.hear(a.end, cutoffKey{r.target, r.level.Index()}, &a.result)
	p.hasCutoffs.Store(len(p.cutoffs.entries) > 0)
}

// reportHeldUp tells the request being served of a call that began at start, if
// the dependency was limiting its load.
func (r *run) reportHeldUp(start time.Time) {
	if !r.heldUp {
		return
	}
	if dependent, ok := r.ctx.Value(wire.DependentKey{}).(wire.Dependent); ok {
		var refusedAt priority.Cohort
		if r.last.Outcome != Answered && r.cohort < r.last.Cutoff {
			refusedAt = r.last.Cutoff
		}
		dependent.HeldUp(start, time.Now(), refusedAt)
	}
}
