package httpmw

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/serve"
	"github.com/headgate-go/headgate/internal/wire"
)

// refusalAnswer is a refusal, ready to send.
type refusalAnswer struct {
	status int
	fields []headerField
	body   []byte
}

type headerField struct {
	name   string
	values []string // full to its capacity, so that Header.Add copies it
}

var refusalAnswers serve.Answers[refusalAnswer]

func refuse(w http.ResponseWriter, r *http.Request, refusal serve.Refusal) {
	answer := refusalAnswers.Get(refusal, newRefusalAnswer)
	header := w.Header()
	for _, field := range answer.fields {
		header[field.name] = field.values
	}
	if refusal.Cutoff != 0 {
		header[wire.Cutoff] = wire.CohortValues(refusal.Cutoff)
	}
	if refusal.Reason == admission.Canceled && r.ProtoMajor == 1 {
		// net/http cancels the whole connection's context, so that every later
		// request on it would be refused too.
		header.Set("Connection", "close")
	}
	w.WriteHeader(answer.status)
	_, _ = w.Write(answer.body) // a caller that has left needs no answer
}

func newRefusalAnswer(r serve.Refusal) *refusalAnswer {
	a := &refusalAnswer{status: http.StatusServiceUnavailable}
	if r.Throttle {
		a.status = http.StatusTooManyRequests
	} else if r.Reason == admission.Expired {
		a.status = http.StatusGatewayTimeout
	}
	a.body = fmt.Appendf(nil, `{"title":%q,"status":%d,"detail":%q,"reason":%q}`+"\n",
		http.StatusText(a.status), a.status, r.Explain(), r.Reason)

	set := func(name, value string) { a.fields = append(a.fields, headerField{name, []string{value}}) }
	set("Content-Type", "application/problem+json")
	if r.Proof {
		set(wire.Refused, r.Reason.String())
	}
	if r.Hint > 0 {
		set(wire.RetryAfter, strconv.Itoa(int((r.Hint+time.Second-1)/time.Second)))
		set(wire.RetryAfterMs, strconv.Itoa(int(r.Hint.Milliseconds())))
	}
	return a
}
