// Package decision tells code outside the admission middleware, such as an
// access log, what the middleware decided about a request.
//
// Outer middleware calls [Capture] before it passes the request on, and reads the
// [Record] afterwards. To get every record through a callback instead, set
// OnDecision in the middleware's config.
package decision

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

// Record is the middleware's decision about one request.
type Record struct {
	// Refused is set if the handler was not run, and Reason then says why.
	Refused bool
	Reason  admission.Reason
	// Priority is the level that the request was given.
	Priority     priority.Level
	Route, Group string
	// Wait is the time spent in the queue; 0 if the request did not queue.
	Wait time.Duration
	// Attempt is the caller's attempt number, from 1.
	Attempt int
}

// Result returns "admitted" or "refused".
func (r Record) Result() string {
	if r.Refused {
		return "refused"
	}
	return "admitted"
}

// LogValue makes the record a group of attributes in log/slog.
func (r Record) LogValue() slog.Value {
	attrs := []slog.Attr{slog.String("result", r.Result())}
	if r.Refused {
		attrs = append(attrs, slog.String("reason", r.Reason.String()))
	}
	attrs = append(attrs, slog.String("priority", r.Priority.String()), slog.String("route", r.Route))
	if r.Group != "" {
		attrs = append(attrs, slog.String("group", r.Group))
	}
	return slog.GroupValue(append(attrs, slog.Duration("wait", r.Wait), slog.Int("attempt", r.Attempt))...)
}

// Capture returns a context to pass on with the request, and a function that
// returns the decision about it. That function reports false if there has been
// none, as for an exempt request. It may be called from any goroutine.
func Capture(ctx context.Context) (context.Context, func() (Record, bool)) {
	latest, ok := ctx.Value(wire.DecisionKey{}).(*atomic.Pointer[Record])
	if !ok { // otherwise share the outer capture, so that both see the decision
		latest = new(atomic.Pointer[Record])
		ctx = context.WithValue(ctx, wire.DecisionKey{}, latest)
	}
	return ctx, func() (Record, bool) {
		if r := latest.Load(); r != nil {
			return *r, true
		}
		return Record{}, false
	}
}
