package httpmw

import (
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/serve"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
)

// judgeError says "unsent" only on the base transport's positive evidence. The
// error alone is none: a dial may fail after an unseen first send.
func (a *clientAttempt) judgeError(err error) outbound.Result {
	// http.Client makes this translation only for an error that is not wrapped.
	if record, ok := errors.AsType[tls.RecordHeaderError](err); ok && string(record.RecordHeader[:]) == "HTTP/" {
		err = http.ErrSchemeMismatch
	}
	goingAway, full := a.unprocessed(err)
	switch traced, conns := a.traced.Load(), a.conns.Load(); {
	case !traced && conns == 0 && isMalformed(err):
		return outbound.Result{Outcome: outbound.Unsent, Err: err, Final: true, Blameless: true}
	case traced && conns == 0:
		return outbound.Result{Outcome: outbound.Unsent, Err: err, Final: errors.Is(err, http.ErrSchemeMismatch)}
	case goingAway, full:
		return outbound.Result{Outcome: outbound.Unsent, Err: err, Blameless: goingAway, Overloaded: full}
	default:
		// The resend that was stopped may have followed a graceful shutdown.
		return outbound.Result{Err: err, Blameless: errors.Is(err, errResend)}
	}
}

// isMalformed reports whether net/http rejected the request itself.
func isMalformed(err error) bool {
	text := err.Error()
	return strings.HasPrefix(text, "net/http: invalid ") || strings.HasPrefix(text, "unsupported protocol scheme") ||
		text == "http: no Host in request URL"
}

// unprocessed reports whether the request went out at most once, and an HTTP/2
// server vouched in either way that it did not start on it. net/http tells only
// in words; should they change, such a request is reported as one that may have run.
func (a *clientAttempt) unprocessed(err error) (goingAway, full bool) {
	cause, ok := strings.CutPrefix(err.Error(), "http2: Transport: cannot retry err [")
	if !ok || a.conns.Load() == 0 || a.writes.Load() > 1 {
		return false, false
	}
	return strings.Contains(cause, "graceful shutdown GOAWAY]"), strings.Contains(cause, "; REFUSED_STREAM")
}

func (a *clientAttempt) judgeResponse(internal bool, effect outbound.Effect) outbound.Result {
	status, header := a.response.StatusCode, a.response.Header
	var result outbound.Result
	var claimed bool // the response says that it is a refusal
	if status < http.StatusBadRequest {
		var failed bool
		if result, failed = grpcResult(header); !failed {
			delete(header, wire.Refused)
			return outbound.Result{Outcome: outbound.Answered}
		}
		claimed = slices.ContainsFunc(header.Values(serve.StatusDetails), holdsGRPCProof)
	} else {
		result, claimed = statusResult(status, header, internal)
	}

	// The proof covers one arrival at the server, so it is void if net/http or a
	// proxy sent the request more than once.
	count := header.Get(wire.EnvoyAttempt)
	proxyResent := count != "" && count != "1"
	a.proven = claimed && internal && a.conns.Load() <= 1 && !proxyResent
	switch {
	case a.proven:
		result.Outcome = outbound.Refused
	case claimed:
		header.Del(serve.StatusDetails)
		fallthrough
	default:
		delete(header, wire.Refused)
	}
	if claimed {
		result.Overloaded, result.Blameless = true, false
	} else if internal && result.Overloaded {
		// Its middleware would have said so: this is one customer's rate limit.
		result.Blameless = true
	}
	if result.Outcome == outbound.Answered && effect != outbound.Read && (proxyResent || a.resent.Load()) {
		// A conflict, say, may be the consequence of the earlier send.
		result.Outcome, result.Final, result.Blameless = outbound.Failed, true, true
	}
	return result
}

// statusResult judges a response with a status of 400 or above.
func statusResult(status int, header http.Header, internal bool) (result outbound.Result, claimsRefusal bool) {
	result.Err = wire.ResponseFailure("status " + strconv.Itoa(status) + " " + http.StatusText(status))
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
	result.Overloaded = status == http.StatusTooManyRequests
	return result, reason != ""
}

// grpcResult judges the status that gRPC sends in the header or the trailer of a
// 200, if that is a failure. A gRPC client or proxy may use the transport.
func grpcResult(fields http.Header) (result outbound.Result, failed bool) {
	const canceled, deadlineExceeded, resourceExhausted = 1, 4, 8
	values := fields["Grpc-Status"]
	if len(values) == 0 {
		return result, false
	}
	code, err := strconv.Atoi(values[0])
	if err != nil || (serve.OutcomeOfGRPC(code) != admission.Failed && code != resourceExhausted) {
		return result, false
	}
	hint, retry := wire.PushbackHint(fields[wire.Pushback])
	return outbound.Result{
		Err: wire.ResponseFailure("gRPC status " + strconv.Itoa(code)), RetryAfter: hint, Final: !retry || code == canceled,
		OutOfTime: code == deadlineExceeded, Blameless: code == canceled, Overloaded: code == resourceExhausted,
	}, true
}
