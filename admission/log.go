package admission

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"
)

// logQueue writes log lines from a goroutine of its own, so that a slow sink
// holds up no request. Lines beyond a small backlog are dropped. Debug lines, which
// the logger may not even want, can fill only half of it.
type logQueue struct {
	mu      sync.Mutex
	pending []entry
	idle    chan struct{} // non-nil while the writer runs; closed when it ends
}

type entry struct {
	logger  *slog.Logger
	level   slog.Level
	message string
	attrs   []slog.Attr
}

const (
	maxPending = 32
	maxFlush   = time.Second
)

func (q *logQueue) add(e entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending) < maxPending/2 || len(q.pending) < maxPending && e.level > slog.LevelDebug {
		q.pending = append(q.pending, e)
	}
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.write()
	}
}

func (q *logQueue) write() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.pending) > 0 {
		e := q.pending[0]
		q.pending = slices.Delete(q.pending, 0, 1)
		q.mu.Unlock()
		e.logger.LogAttrs(context.Background(), e.level, e.message, e.attrs...)
		q.mu.Lock()
	}
	close(q.idle)
	q.idle = nil
}

// flush waits a moment for the pending lines to be written.
func (q *logQueue) flush() {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(maxFlush):
		}
	}
}
