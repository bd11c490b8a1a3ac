package httpmw

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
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

const (
	// maxQuickBody is the size up to which a body in memory is sent as it is, and
	// its time counts against the attempt's timeout.
	maxQuickBody = 1 << 20
	// maxResends bounds the resends within one attempt.
	maxResends = 3
)

var (
	errResend  = errors.New("the connection failed after the request was written, and it is not safe to send again")
	errGetBody = errors.New("getting the request body again")
)

// clientAttempt is one round trip through the base transport, which may itself
// use several connections.
type clientAttempt struct {
	cancel   context.CancelCauseFunc
	response *http.Response
	proven   bool // the response proves that this attempt never ran

	trace         httptrace.ClientTrace
	traced        atomic.Bool // the base transport reports what it does
	conns, writes atomic.Int32
	unanswered    atomic.Bool // a request has been written, and no response has begun
	resent        atomic.Bool // net/http took another connection in that state
	timer         attemptTimer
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
	a.trace.WroteHeaders = func() {
		a.writes.Add(1)
		a.unanswered.Store(effect != outbound.Read)
	}
	if effect != outbound.Read {
		a.trace.GotFirstResponseByte = func() { a.unanswered.Store(false) }
		a.trace.Got1xxResponse = func(int, textproto.MIMEHeader) error {
			a.unanswered.Store(true) // the first byte was not that of the final response
			return nil
		}
	}
	return httptrace.WithClientTrace(ctx, &a.trace)
}

// attempt makes the first attempt or a retry.
func (c *clientCall) attempt(plan outbound.Attempt) outbound.Result {
	// Until now the last response was kept, in case no retry came of it.
	again := c.last != nil
	if again {
		c.discard()
	}
	c.last = new(clientAttempt)
	return c.send(c.last, plan, again)
}

// hedge makes an attempt beside the first.
func (c *clientCall) hedge(plan outbound.Attempt) (outbound.Result, func()) {
	c.spare = new(clientAttempt)
	return c.send(c.spare, plan, true), func() { c.last, c.spare = c.spare, c.last }
}

// send makes an attempt. again says that an earlier one has the request's body.
func (c *clientCall) send(a *clientAttempt, plan outbound.Attempt, again bool) outbound.Result {
	ctx, cancel := context.WithCancelCause(c.request.Context())
	a.cancel = cancel
	plan.OnLoss(func() { cancel(nil) })
	a.timer.begin(plan, cancel)
	defer a.timer.stop()

	resp, err := c.roundTrip(a.watch(ctx, c.effect), a, plan, again)
	inTime := a.timer.stop()
	var result outbound.Result
	switch a.response = resp; {
	case err == nil && inTime:
		result = a.judgeResponse(c.internal, c.effect)
		if c.internal {
			result.Cutoff = wire.LowestCohort(resp.Header[wire.Cutoff])
		}
	case err == nil:
		a.discard() // its body has been cut
		result = a.judgeError(context.DeadlineExceeded)
	case errors.Is(err, errGetBody):
		return outbound.Result{Outcome: outbound.Unsent, Err: err, Final: true, Blameless: true}
	default:
		if cause := context.Cause(ctx); cause != nil && errors.Is(err, context.Canceled) && c.request.Context().Err() == nil {
			err = cause
		}
		result = a.judgeError(err)
	}
	result.OutOfTime = result.OutOfTime || !inTime
	a.timer.excuseUpload(&result)
	return result
}

// roundTrip sends the request. If an HTTP/2 server turns it away unprocessed, as
// one that is shutting down does, it sends it again at once, as net/http would
// have if it had been given GetBody.
func (c *clientCall) roundTrip(ctx context.Context, a *clientAttempt, plan outbound.Attempt, again bool) (*http.Response, error) {
	for resends := 0; ; resends++ {
		req := c.request.WithContext(ctx)
		req.Header = c.header(plan)
		if hasBody(req) && (again || resends > 0) {
			var err error
			if req.Body, err = req.GetBody(); err != nil {
				return nil, fmt.Errorf("%w: %w", errGetBody, err)
			}
		}
		if isUpload(c.request) {
			req.Body = upload{req.Body, &a.timer}
		}
		if c.effect == outbound.Write {
			req.GetBody = nil // so that net/http says why it would have resent
		}
		resp, err := c.base.RoundTrip(req)
		if err == nil {
			return resp, nil
		}
		// A server that is going away has a successor. One that is full gets one resend.
		goingAway, full := a.unprocessed(err)
		if resend := (goingAway && resends < maxResends) || (full && resends == 0); !resend || c.request.GetBody == nil {
			return nil, err
		}
		a.conns.Store(0)
		a.writes.Store(0)
		a.unanswered.Store(false)
	}
}

// isUpload reports whether sending the request's body may take a while.
func isUpload(req *http.Request) bool {
	return hasBody(req) && (req.GetBody == nil || req.ContentLength <= 0 || req.ContentLength > maxQuickBody)
}

// discard ends an attempt whose response, if it has one, nobody will read.
func (a *clientAttempt) discard() {
	if a == nil || a.cancel == nil {
		return
	}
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
