package httpmw

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
)

// A response that nobody will read is drained within these bounds, to keep its
// connection.
const (
	maxDrainBytes = 64 << 10
	maxDrainTime  = 10 * time.Millisecond
)

var errResend = errors.New("the connection failed after the request was written, and it is not safe to send again")

// clientAttempt is one round trip through the base transport, which may itself
// use several connections.
type clientAttempt struct {
	cancel   context.CancelCauseFunc
	response *http.Response
	proven   bool // the response proves that this attempt never ran

	trace      httptrace.ClientTrace
	traced     atomic.Bool // the base transport reports what it does
	conns      atomic.Int32
	unanswered atomic.Bool // a request has been written, and no response has begun
	resent     atomic.Bool // net/http took another connection in that state
	upload     upload
}

// watch records how far the request gets. For a write it also stops net/http
// from resending it: HTTP/2 does so after a PROTOCOL_ERROR, which a proxy may
// send when the request has already run.
func (a *clientAttempt) watch(ctx context.Context, effect outbound.Effect) context.Context {
	a.trace.GetConn = func(string) { a.traced.Store(true) }
	a.trace.GotConn = func(httptrace.GotConnInfo) {
		a.conns.Add(1)
		if a.unanswered.Load() {
			a.resent.Store(true)
			if effect == outbound.Write {
				a.cancel(errResend)
			}
		}
	}
	if effect != outbound.Read {
		a.trace.WroteHeaders = func() { a.unanswered.Store(true) }
		a.trace.GotFirstResponseByte = func() { a.unanswered.Store(false) }
		a.trace.Got1xxResponse = func(int, textproto.MIMEHeader) error {
			a.unanswered.Store(true) // the first byte was not that of the final response
			return nil
		}
	}
	return httptrace.WithClientTrace(ctx, &a.trace)
}

func (c *clientCall) attempt(plan outbound.Attempt) outbound.Result {
	body := c.request.Body
	if c.last != nil {
		// Until now the last response was kept, in case no retry came of it.
		c.last.discard()
		if hasBody(c.request) {
			var err error
			if body, err = c.request.GetBody(); err != nil {
				err = fmt.Errorf("getting the request body again: %w", err)
				return outbound.Result{Outcome: outbound.Unsent, Err: err, Final: true, Blameless: true}
			}
		}
	}

	// A context deadline could not be lifted when the headers arrive.
	ctx, cancel := context.WithCancelCause(c.request.Context())
	a := &clientAttempt{cancel: cancel}
	c.last = a
	timer := time.AfterFunc(time.Until(plan.Due), func() { cancel(context.DeadlineExceeded) })
	defer timer.Stop()

	req := c.request.WithContext(a.watch(ctx, c.effect))
	req.Header, req.Body = c.header(plan), body
	if hasBody(req) && req.GetBody == nil {
		a.upload.ReadCloser, req.Body = body, &a.upload
	}
	if c.effect == outbound.Write {
		req.GetBody = nil // so that net/http says why it would have resent
	}
	resp, err := c.base.RoundTrip(req)
	if err == nil {
		a.response = resp
		if timer.Stop() {
			return a.judgeResponse(c.internal, c.effect)
		}
		a.discard() // its body has been cut
		err = context.DeadlineExceeded
	}
	if cause := context.Cause(ctx); cause != nil && errors.Is(err, context.Canceled) && c.request.Context().Err() == nil {
		err = cause
	}
	return a.judgeError(err)
}

// judgeError says "unsent" only on the base transport's positive evidence. The
// error alone is none: a dial may fail after an unseen first send.
func (a *clientAttempt) judgeError(err error) outbound.Result {
	switch traced, conns := a.traced.Load(), a.conns.Load(); {
	case !traced && conns == 0 && isMalformed(err):
		return outbound.Result{Outcome: outbound.Unsent, Err: err, Final: true, Blameless: true}
	case traced && conns == 0, conns == 1 && isUnprocessed(err):
		return outbound.Result{Outcome: outbound.Unsent, Err: err}
	default:
		return outbound.Result{Err: err, Blameless: a.upload.caused(err)}
	}
}

// statusError is the cause of a failure that came as a response.
type statusError int

func (s statusError) Error() string {
	return "status " + strconv.Itoa(int(s)) + " " + http.StatusText(int(s))
}

func (a *clientAttempt) judgeResponse(internal bool, effect outbound.Effect) outbound.Result {
	status, header := a.response.StatusCode, a.response.Header
	if status < http.StatusBadRequest {
		delete(header, wire.Refused)
		return outbound.Result{Outcome: outbound.Answered}
	}
	result := outbound.Result{Err: statusError(status)}
	reason := ""
	switch status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		reason = header.Get(wire.Refused)
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		result.Final = true
	case http.StatusRequestTimeout:
	default:
		if status < http.StatusInternalServerError {
			result.Outcome = outbound.Answered
		}
	}
	result.RetryAfter = wire.Hint(header.Get(wire.RetryAfterMs), header.Get(wire.RetryAfter), time.Now())
	result.OutOfTime = internal && (status == http.StatusGatewayTimeout || wire.OutOfTime(reason))
	// One customer's rate limit must not open the breaker for all.
	result.Blameless = status == http.StatusTooManyRequests && reason == ""

	// The proof covers one arrival at the server, so it is void if net/http or a
	// proxy sent the request more than once.
	count := header.Get(wire.EnvoyAttempt)
	proxyResent := count != "" && count != "1"
	a.proven = reason != "" && internal && a.conns.Load() <= 1 && !proxyResent
	if a.proven {
		result.Outcome = outbound.Refused
	} else {
		delete(header, wire.Refused)
	}
	if result.Outcome == outbound.Answered && effect != outbound.Read && (proxyResent || a.resent.Load()) {
		// A conflict, say, may be the consequence of the earlier send.
		result.Outcome, result.Final, result.Blameless = outbound.Failed, true, true
	}
	return result
}

// discard ends an attempt whose response, if it has one, nobody will read.
func (a *clientAttempt) discard() {
	if resp := a.response; resp != nil && resp.Body != nil {
		if resp.ContentLength <= maxDrainBytes && resp.StatusCode != http.StatusSwitchingProtocols {
			timer := time.AfterFunc(maxDrainTime, func() { a.cancel(nil) })
			_, _ = io.CopyN(io.Discard, resp.Body, maxDrainBytes+1)
			timer.Stop()
		}
		resp.Body.Close()
	}
	a.response = nil
	a.cancel(nil)
}
