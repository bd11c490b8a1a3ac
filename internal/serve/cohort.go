package serve

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/priority"
)

// SetUser gives the request its user's cohort, unless it came with one. The
// function is called only if its answer matters.
func (r *Request) SetUser(user func() string) {
	if r.Cohort != 0 {
		return
	}
	if name := user(); name != "" {
		r.Cohort = userCohort(name, time.Now())
	}
}

// userPeriod is how long a user keeps a cohort: enough for a few pages.
const userPeriod = 30 * time.Second

// userCohort returns a user's cohort at the given time, which is the same in every
// process. It changes every 30 seconds, at a different moment for each user, and
// nobody is in the lower half more than twice running.
func userCohort(user string, now time.Time) priority.Cohort {
	// Steps of the golden ratio spread the most evenly around a circle.
	const golden = 0x9e3779b97f4a7c15
	hash := sha256.Sum256([]byte(user))
	start, offset := binary.BigEndian.Uint64(hash[:]), binary.BigEndian.Uint64(hash[8:])
	period := (uint64(now.UnixNano()) + offset%uint64(userPeriod)) / uint64(userPeriod)
	return 1 + priority.Cohort((start+period*golden)>>32*uint64(priority.MaxCohort)>>32)
}

// WantsCutoff reports whether a trusted caller sent a cohort. Only such a caller
// is told the cut-off.
func (r *Request) WantsCutoff() bool { return r.wantsCutoff }

// task is what a call knows of the task that it is part of.
type task struct {
	cohort      atomic.Uint32 // 0 once the call holds no slot
	wantsCutoff bool
	heldUp      atomic.Pointer[heldUp] // nil unless a dependency was limiting its load
}

type heldUp struct {
	mu     sync.Mutex
	total  time.Duration
	until  time.Time
	cutoff priority.Cohort // the highest that refused a call
}

// inheritCohort gives a request with no cohort that of its context, if there is one.
func (r *Request) inheritCohort(ctx context.Context) {
	if r.Cohort == 0 {
		r.Cohort = priority.CohortFromContext(ctx)
	}
}

// begin draws the cohort of a task that starts here. Its admission had no need of
// one, since no work had been done for it.
func (t *task) begin(r *Request) {
	cohort := r.Cohort
	if cohort == 0 {
		cohort = priority.RandomCohort()
	}
	t.cohort.Store(uint32(cohort))
	t.wantsCutoff = r.wantsCutoff
}

// Cohort serves [priority.CohortFromContext]. A stream, or work that outlives the
// request, has none: it would stay unlucky for as long as it lasts.
func (t *task) Cohort() priority.Cohort { return priority.Cohort(t.cohort.Load()) }

// HeldUp implements [wire.Dependent]. Calls made side by side count once.
func (t *task) HeldUp(start, end time.Time, cutoff priority.Cohort) {
	if t.heldUp.Load() == nil {
		t.heldUp.CompareAndSwap(nil, new(heldUp))
	}
	h := t.heldUp.Load()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.cutoff = max(h.cutoff, cutoff); end.After(h.until) {
		h.total, h.until = h.total+min(end.Sub(start), end.Sub(h.until)), end
	}
}

func (t *task) dependencies() (total time.Duration, cutoff priority.Cohort, limiting bool) {
	h := t.heldUp.Load()
	if h == nil {
		return 0, 0, false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.total, h.cutoff, true
}

// WantsCutoff is as for the [Request].
func (t *task) WantsCutoff() bool { return t.wantsCutoff }

// Cutoff returns the cut-off to send with the answer, or 0 for none. A failure
// passes on that of a dependency which refused the task, so that callers further
// up do not take it for a fault.
func (c *Call) Cutoff(failed bool) priority.Cohort {
	_, refusedAt, limiting := c.dependencies()
	switch {
	case !c.wantsCutoff:
		return 0
	case !limiting:
		return c.permit.Cutoff()
	case failed:
		return max(c.permit.Cutoff(), refusedAt, 1)
	default:
		return max(c.permit.Cutoff(), 1)
	}
}

// endTask comes before the call gives up its slot.
func (c *Call) endTask() {
	c.cohort.Store(0)
	if total, _, limiting := c.dependencies(); limiting {
		c.permit.HeldUp(total)
	}
}
