package engine

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/wire"
)

// Outcome says how a request or an attempt ended. It is a [Kind], alone or
// followed by a colon and a detail: "ok", "refused:queue_full",
// "declined:http_404", "failed:grpc_Internal". Details come from fixed lists,
// never from a server's own text.
type Outcome string

// Kind is the class of an [Outcome].
type Kind string

// The kinds of outcome.
const (
	OK          Kind = "ok"          // a status below 400, or gRPC's OK; a fallback or a redirect has a detail
	Refused     Kind = "refused"     // shed: with Headgate's reason, or a bare 429, 503 or RESOURCE_EXHAUSTED
	Declined    Kind = "declined"    // answered with the caller's own error, such as a 404
	Unexpected  Kind = "unexpected"  // a success, but without the status or the text that was expected
	Failed      Kind = "failed"      // the server's error, or a broken connection
	TimedOut    Kind = "timeout"     // the caller stopped waiting
	Withheld    Kind = "withheld"    // the pod's outbound policy sent nothing
	Unsent      Kind = "unsent"      // the generator's own failure
	Interrupted Kind = "interrupted" // in flight when the run was canceled
)

// Kind returns the class of the outcome.
func (o Outcome) Kind() Kind {
	kind, _, _ := strings.Cut(string(o), ":")
	return Kind(kind)
}

// Detail returns what follows the kind, such as the reason for a refusal.
func (o Outcome) Detail() string {
	_, detail, _ := strings.Cut(string(o), ":")
	return detail
}

func (k Kind) with(detail string) Outcome { return Outcome(string(k) + ":" + detail) }

// The generator's own failures.
const (
	unsentEncoding    Outcome = "unsent:encoding"
	unsentLate        Outcome = "unsent:late"
	unsentWorkers     Outcome = "unsent:workers"
	unsentDescriptors Outcome = "unsent:descriptors"
	unsentPorts       Outcome = "unsent:ports"
)

// verdict is the end of one attempt.
type verdict struct {
	outcome Outcome
	// mayHaveRun is set unless the attempt is known to have had no effect.
	mayHaveRun bool
	// err is the cause of a failure that the outcome does not explain.
	err error
	// retryAfter is the server's hint.
	retryAfter time.Duration
}

var (
	succeeded = verdict{outcome: Outcome(OK), mayHaveRun: true}
	degraded  = verdict{outcome: OK.with("degraded"), mayHaveRun: true}
	timedOut  = verdict{outcome: Outcome(TimedOut), mayHaveRun: true}
)

func unencodable(err error) verdict { return verdict{outcome: unsentEncoding, err: err} }

// statusName names an HTTP status or a gRPC code. The codes are all below 100.
func statusName(status int) string {
	if status < http.StatusContinue {
		return "grpc_" + codes.Code(status).String()
	}
	return "http_" + strconv.Itoa(status)
}

// checkAnswer revises the verdict on an answer by what the request expects.
func (r *Request) checkAnswer(v verdict, status int, body []byte) verdict {
	if ok := v.outcome.Kind() == OK; r.ExpectStatus != nil && ok != slices.Contains(r.ExpectStatus, status) {
		if v = (verdict{outcome: OK.with(statusName(status)), mayHaveRun: true}); ok {
			v.outcome = Unexpected.with(statusName(status))
		}
	}
	if v.outcome.Kind() == OK && !bytes.Contains(body, []byte(r.ExpectText)) {
		v.outcome = Unexpected.with("text")
	}
	return v
}

// provenRefusal is the verdict on an answer that proves the handler never ran.
func provenRefusal(reason string) verdict {
	for known := range admission.Reason(admission.ReasonCount) {
		if known.String() == reason {
			return verdict{outcome: Refused.with(reason)}
		}
	}
	return verdict{outcome: Refused.with("other")}
}

func judgeResponse(response *http.Response) verdict {
	header := response.Header
	switch code := response.StatusCode; {
	case code >= http.StatusBadRequest:
	case header[wire.Degraded] != nil:
		return degraded
	case code >= http.StatusMultipleChoices:
		// A redirect to a login page must not pass unseen among the successes.
		return verdict{outcome: OK.with(statusName(code)), mayHaveRun: true}
	default:
		return succeeded
	}
	var v verdict
	if reason := header[wire.Refused]; len(reason) > 0 {
		v = provenRefusal(reason[0])
	} else {
		v = judgeHTTPStatus(response.StatusCode)
	}
	if header[wire.RetryAfterMs] != nil || header[wire.RetryAfter] != nil {
		v.retryAfter = wire.Hint(header.Get(wire.RetryAfterMs), header.Get(wire.RetryAfter), time.Now())
	}
	return v
}

func judgeHTTPStatus(code int) verdict {
	detail := statusName(code)
	switch {
	case code == http.StatusTooManyRequests || code == http.StatusServiceUnavailable:
		return verdict{outcome: Refused.with(detail), mayHaveRun: true}
	case code < http.StatusInternalServerError && code != http.StatusRequestTimeout:
		// A conflict can mean that an earlier delivery of the key is running.
		return verdict{outcome: Declined.with(detail), mayHaveRun: code == http.StatusConflict}
	}
	return verdict{outcome: Failed.with(detail), mayHaveRun: true}
}

// judgeError is the verdict on an HTTP attempt that got no whole answer.
func judgeError(err error) verdict {
	op, isOp := errors.AsType[*net.OpError](err)
	dialing := isOp && op.Op == "dial"
	netErr, isNet := errors.AsType[net.Error](err)
	switch {
	case isNet && netErr.Timeout(), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return verdict{outcome: Outcome(TimedOut), mayHaveRun: !dialing}
	case dialing:
		if outcome, own := shortage(err); own {
			return verdict{outcome: outcome}
		}
		return verdict{outcome: Failed.with("connect"), err: op.Err}
	case isOp:
		// The addresses would make each error a distinct one.
		return verdict{outcome: Failed.with("connection"), mayHaveRun: true, err: op.Err}
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return verdict{outcome: Failed.with("connection"), mayHaveRun: true, err: errHungUp}
	}
	return verdict{outcome: Failed.with("protocol"), mayHaveRun: true, err: err}
}

var errHungUp = errors.New("the server closed the connection before it had answered")
