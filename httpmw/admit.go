package httpmw

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/headgate-go/headgate/deadline"
	"github.com/headgate-go/headgate/internal/serve"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

// admit gets the request a slot and returns its handler, or answers it with a
// refusal and returns nil.
func (m *middleware) admit(x *exchange, r *http.Request) http.Handler {
	strained := m.ctrl.Strained()
	var socket serve.SocketState
	if strained {
		socket = inspectSocket(r.Context())
	}
	request := m.readClaims(r, socket.Waited)
	if request.HasIgnoredClaims() {
		x.request.Header = request.WithoutIgnoredClaims(r.Header)
	}
	if m.exempt(r) {
		x.call.Exempt(r.Context())
		return m.next
	}
	matched, pattern := m.match(r)
	x.shape = m.describe(&request, r, pattern)

	x.wait = waitContext{Context: r.Context(), hungUp: socket.HungUp, lenient: !strained && r.ProtoMajor == 1}
	onQueue := func() {
		x.wait.lenient = false
		if canReadAhead(r) {
			x.body.readAhead(r.ContentLength)
		}
	}
	if err := m.admitter.Admit(&x.wait, r.Context(), &request, &x.call, onQueue); err != nil {
		x.body.abandon(x.inner, r)
		x.editHeader()
		refuse(x.inner, r, request.Refusal(err, m.config.TooManyRequests))
		return nil
	}
	if x.shape != 0 {
		m.shapes.admitted(x.shape, r)
	}
	// A second match would add nothing, unless the mux has path values to set, an
	// outer mux's to clear, or "*" to reject.
	if matched == nil || strings.Contains(pattern, "{") || r.Pattern != "" || r.RequestURI == "*" {
		return m.next
	}
	x.request.Pattern = pattern
	return matched
}

// waitContext tells the controller whether the caller still waits.
//
// On HTTP/1, net/http cannot tell a caller that has left from one that has only
// closed its sending side and waits for the answer. A server with room serves
// both, as it would without the middleware. A strained one assumes that they left.
type waitContext struct {
	context.Context
	hungUp  bool // the kernel has seen what net/http has yet to notice
	lenient bool
}

func (c *waitContext) Err() error {
	switch err := c.Context.Err(); {
	case c.lenient && errors.Is(err, context.Canceled):
		return nil
	case c.hungUp && err == nil:
		return context.Canceled
	default:
		return err
	}
}

func (m *middleware) exempt(r *http.Request) bool {
	if (r.Method == http.MethodGet || r.Method == http.MethodHead) && slices.Contains(m.config.ProbePaths, r.URL.Path) {
		return true
	}
	return m.config.Exempt != nil && m.config.Exempt(r)
}

func (m *middleware) readClaims(r *http.Request, waited time.Duration) serve.Request {
	c := m.config
	var level priority.Level
	if c.Priority != nil {
		level = c.Priority(r)
	} else {
		level = priority.FromContext(r.Context())
	}
	return serve.NewRequest(wire.ReadClaims(r.Header), level, waited, func() bool { return c.trusts(r) })
}

// match returns the request's pattern and, if the inner mux gave it, its handler.
func (m *middleware) match(r *http.Request) (http.Handler, string) {
	// For CONNECT, the mux may give a raw path as the pattern.
	if m.mux == nil || m.config.Route != nil || r.Method == http.MethodConnect {
		return nil, r.Pattern
	}
	return m.mux.Handler(r)
}

// describe adds to request what the server itself knows of it. It returns the
// shape of the path if that may become a route.
func (m *middleware) describe(request *serve.Request, r *http.Request, pattern string) (shape candidate) {
	c := m.config
	switch {
	case c.Route != nil:
		request.Route = c.Route(r)
	case isCatchAll(pattern):
		if request.Route, shape = m.shapes.lookup(r); request.Route == "" {
			request.Route = pattern
		}
	default:
		request.Route = pattern
	}
	if c.Group != nil {
		request.Group = c.Group(r)
	}
	if c.Tenant != nil {
		request.Tenant = c.Tenant(r)
	}
	if c.User != nil {
		request.SetUser(func() string { return c.User(r) })
	}
	if timeout := serverTimeout(r); timeout > 0 {
		// The last tenth is kept for the answer, or the refusal, to be written.
		request.Deadline = deadline.Earliest(request.Deadline, time.Now().Add(timeout-timeout/10))
	}
	request.Size = r.ContentLength
	// These headers only send a request further back in the queue.
	request.Stream = isEventStream(r.Header["Accept"]) || isWebSocket(r.Header["Upgrade"])
	return shape
}

// serverTimeout returns how long the http.Server lets the request take, or zero.
// net/http puts neither of its timeouts in the context, so a request that
// outwaited them would run and never be answered.
func serverTimeout(r *http.Request) time.Duration {
	server, ok := r.Context().Value(http.ServerContextKey).(*http.Server)
	if !ok {
		return 0
	}
	// ReadTimeout does no harm to a body that is read while its request waits.
	readEarly := r.ContentLength == 0 || (r.ContentLength > 0 && canReadAhead(r))
	if readEarly || server.ReadTimeout <= 0 || (server.WriteTimeout > 0 && server.WriteTimeout < server.ReadTimeout) {
		return server.WriteTimeout
	}
	return server.ReadTimeout
}

func isEventStream(mediaTypes []string) bool { return startsWith(mediaTypes, "text/event-stream") }

func isWebSocket(upgrades []string) bool { return startsWith(upgrades, "websocket") }

func startsWith(values []string, prefix string) bool {
	return len(values) > 0 && hasPrefixFold(values[0], prefix)
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}
