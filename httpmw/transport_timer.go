package httpmw

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/headgate-go/headgate/outbound"
)

// slowSource is how long an upload's source may take in all before a failure
// during the upload is put down to it: a server may give up on a slow client.
const slowSource = time.Second

// attemptTimer enforces an attempt's timeout, which a context's deadline could
// not: it ends at the response headers, and starts afresh whenever an upload
// makes progress.
type attemptTimer struct {
	plan  outbound.Attempt
	start time.Time

	mu        sync.Mutex
	timer     *time.Timer
	expired   bool
	stopped   bool
	reading   bool          // the upload is waiting for its source
	lastRead  time.Time     // when a read of the source last began or ended
	inSource  time.Duration // the total of the reads that have ended
	uploaded  bool
	sourceErr error
}

func (t *attemptTimer) begin(plan outbound.Attempt, cancel context.CancelCauseFunc) {
	t.plan, t.start = plan, plan.Due.Add(-plan.Timeout)
	t.timer = time.AfterFunc(time.Until(plan.Due), func() {
		t.mu.Lock()
		t.expired = !t.stopped
		expired := t.expired
		t.mu.Unlock()
		if expired {
			cancel(context.DeadlineExceeded)
		}
	})
}

// stop reports whether the attempt ended in time.
func (t *attemptTimer) stop() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer.Stop()
	t.stopped = true
	return !t.expired
}

func (t *attemptTimer) restartLocked(now time.Time, timeout time.Duration) {
	t.lastRead = now
	if t.stopped || t.expired {
		return
	}
	if !t.plan.Deadline.IsZero() {
		timeout = min(timeout, t.plan.Deadline.Sub(now))
	}
	t.timer.Reset(timeout)
}

// excuseUpload takes the upload out of what the result says of the dependency.
// Behind a proxy its source is a stranger, who must not be able to open the
// breaker by sending slowly or by breaking off.
func (t *attemptTimer) excuseUpload(result *outbound.Result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lastRead.IsZero() {
		return
	}
	until, inSource := t.lastRead, t.inSource
	if t.reading {
		until = time.Now()
		inSource += until.Sub(t.lastRead)
	}
	result.Excluded = until.Sub(t.start)
	broke := t.sourceErr != nil && errors.Is(result.Err, t.sourceErr)
	timedOut := t.expired || result.OutOfTime || errors.Is(result.Err, context.DeadlineExceeded)
	if broke || (t.reading && timedOut) || (!t.uploaded && inSource >= slowSource && result.Outcome == outbound.Failed) {
		result.Blameless = true
	}
}

// upload is a request body that reports its progress to the attempt's timer.
type upload struct {
	io.ReadCloser
	timer *attemptTimer
}

func (u upload) Read(p []byte) (int, error) {
	t, began := u.timer, time.Now()
	t.mu.Lock()
	t.reading = true
	t.restartLocked(began, unsizedIdleFactor*t.plan.IdleTimeout)
	t.mu.Unlock()

	n, err := u.ReadCloser.Read(p)

	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.expired {
		return n, err // the state at the timeout is what counts
	}
	t.reading, t.inSource = false, t.inSource+now.Sub(began)
	t.restartLocked(now, t.plan.Timeout)
	if t.uploaded = err == io.EOF; !t.uploaded { // net/http takes a wrapped EOF for a failure too
		t.sourceErr = err
	}
	return n, err
}
