package httpmw

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"strconv"
	"time"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

// NewTransport returns a transport that sends requests through base under the
// policy. A nil base means [http.DefaultTransport].
//
// GET, HEAD, OPTIONS and TRACE are reads. PUT, DELETE and any request with an
// Idempotency-Key are idempotent. Anything else is retried only while it is
// certain that it never ran. A body is sent again only if the request has
// GetBody.
//
// As with any transport, a response is not an error, whatever its status: when
// the retries run out you get the last one, and [ResponseError] says what it
// means. An attempt's timeout runs from the end of the upload to the response
// headers. The call keeps its place in the bulkhead until the body is read or
// closed, and fails if the body is cut or, unless it is a stream, stalls.
func NewTransport(policy *outbound.Policy, base http.RoundTripper) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return &transport{policy: policy, base: base}
}

type transport struct {
	policy *outbound.Policy
	base   http.RoundTripper
}

// CloseIdleConnections serves [http.Client.CloseIdleConnections].
func (t *transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base}).CloseIdleConnections()
}

func (t *transport) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	c := &clientCall{transport: t, request: req, effect: effectOf(req), internal: t.policy.Internal()}
	// A redirect carries on the first request's operation, perhaps at a stranger's.
	for hop := req; hop.Response != nil && hop.Response.Request != nil; {
		hop = hop.Response.Request
		c.effect = min(c.effect, effectOf(hop))
		c.internal = c.internal && hop.URL.Scheme == req.URL.Scheme && hop.URL.Host == req.URL.Host
	}
	defer func() {
		if resp == nil {
			c.abandon()
		}
	}()

	call := outbound.Call{Effect: c.effect, Once: hasBody(req) && req.GetBody == nil, Continued: req.Response != nil, Hold: &c.hold, Target: c}
	if c.effect != outbound.Write && !isUpload(req) {
		call.Hedge = c.hedge
	}
	err = t.policy.Run(req.Context(), call, c.attempt)
	c.spare.discard()
	if c.last == nil || c.last.response == nil {
		return nil, err
	}
	failure, failed := errors.AsType[*outbound.Error](err)
	if failed && (req.Context().Err() != nil || (c.last.proven && !failure.Is(outbound.ErrNotSent))) {
		// In the second case the response says, truly, that its attempt never
		// ran, and would be taken to speak for the earlier ones.
		return nil, err
	}

	resp = c.last.response
	resp.Request = req
	if failed {
		resp.Request = req.WithContext(context.WithValue(req.Context(), failureKey{resp}, failure))
	}
	c.handOver(resp)
	return resp, nil
}

// failureKey holds its response, so that a request made with this one's context
// does not inherit the failure.
type failureKey struct{ response *http.Response }

// ResponseError returns the *[outbound.Error] of a response from [NewTransport]
// that is a failure: a 5xx, 408 or 429, or a 4xx for a write of which an earlier
// attempt may have run. It returns nil for a definite answer, other 4xx included.
// It leaves the body alone.
func ResponseError(resp *http.Response) error {
	if resp == nil || resp.Request == nil {
		return nil
	}
	err, _ := resp.Request.Context().Value(failureKey{resp}).(error)
	return err
}

// clientCall is one request and all its attempts.
type clientCall struct {
	*transport
	request  *http.Request
	effect   outbound.Effect
	internal bool
	hold     outbound.Hold
	last     *clientAttempt // nil before the first
	spare    *clientAttempt // of a hedged pair, the one whose result does not count
	body     heldBody
}

// Target implements [outbound.Target], with the route as a server would name it by default.
func (c *clientCall) Target() string {
	name := append(append(make([]byte, 0, 128), c.request.URL.Host...), ' ')
	return string(appendShape(name, c.request, nil))
}

// abandon frees everything when the caller is not getting a response.
func (c *clientCall) abandon() {
	c.hold.Release()
	c.discard()
	if c.last == nil && c.request.Body != nil {
		c.request.Body.Close()
	}
}

func (c *clientCall) discard() {
	c.last.discard()
	c.spare.discard()
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// net/http resends a request that has either of these by itself.
var keyHeaders = [...]string{wire.IdempotencyKey, "X-" + wire.IdempotencyKey}

func effectOf(req *http.Request) outbound.Effect {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return outbound.Read
	case http.MethodPut, http.MethodDelete:
		return outbound.Idempotent
	}
	for _, name := range keyHeaders {
		// With no values it is net/http's way to say "idempotent" and send no key.
		if values, ok := req.Header[name]; ok && (len(values) == 0 || wire.IsKey(values[0])) {
			return outbound.Idempotent
		}
	}
	return outbound.Write
}

// header returns the headers for an attempt. It leaves the caller's unchanged.
func (c *clientCall) header(a outbound.Attempt) http.Header {
	header, shared := c.request.Header, true
	own := func() {
		if shared {
			header, shared = make(http.Header, len(header)+len(internalHeaders)), false
			maps.Copy(header, c.request.Header)
		}
	}
	remove := func(names []string) {
		for _, name := range names {
			if _, ok := header[name]; ok {
				own()
				delete(header, name)
			}
		}
	}
	if effectOf(c.request) == outbound.Write {
		remove(keyHeaders[:]) // blank, yet enough for net/http
	}
	remove(wire.HopHeaders[:])
	if !c.internal {
		return header
	}
	own()
	timeout := a.Timeout
	// An upload has as long as it makes progress, which a timeout cannot express.
	deadlineOnly := a.Observe || isUpload(c.request)
	if deadlineOnly {
		timeout = time.Until(a.Deadline)
	}
	values := []string{
		priority.FromContext(c.request.Context()).String(),
		wire.CohortValues(a.Cohort)[0],
		strconv.Itoa(a.Number),
		strconv.FormatInt(max(timeout.Milliseconds(), 1), 10),
		wire.UntilHeaders,
	}
	switch {
	case deadlineOnly && a.Deadline.IsZero():
		values = values[:3]
	case a.ToDeadline:
		values = values[:4] // so that the handler sees a deadline
	}
	for i := range values {
		header[internalHeaders[i]] = values[i : i+1 : i+1]
	}
	return header
}

var internalHeaders = [...]string{wire.Priority, wire.Cohort, wire.Attempt, wire.Timeout, wire.TimeoutScope}
