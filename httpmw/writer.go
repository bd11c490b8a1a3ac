package httpmw

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/serve"
	"github.com/headgate-go/headgate/internal/wire"
)

// bufferedBytes is how much of an answer net/http takes without touching the
// socket, so that writing it cannot block.
const bufferedBytes = 2048

// writer is the handler's ResponseWriter. It notes the status, keeps a false
// proof of refusal off the wire, and frees the slot of long-lived or slow work.
type writer struct {
	inner   http.ResponseWriter
	header  http.Header       // nil until the handler asks: asking makes net/http copy it
	status  int32             // the final status; 0 until there is one
	written int32             // counted up to bufferedBytes
	load    *serve.LoadReport // nil without LoadReports
	call    serve.Call
	body    requestBody
}

func (w *writer) Header() http.Header {
	w.header = w.inner.Header()
	return w.header
}

func (w *writer) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.settle(status)
	} else {
		w.editHeader()
	}
	w.inner.WriteHeader(status)
}

// settle runs before anything that sends the final header.
func (w *writer) settle(status int) {
	first := w.status == 0
	if first {
		w.status = int32(status)
	}
	if w.written < bufferedBytes {
		// Not just once: a writer further out may hold the header back while it
		// looks at the start of the body.
		w.editHeader()
	}
	if !first {
		return
	}
	w.call.BeginAnswer()
	if status >= http.StatusBadRequest && w.body.overran.Load() {
		// The handler's MaxBytesReader could not tell the server to close the
		// connection. Overrun one that holds the server's own writer.
		_, _ = http.MaxBytesReader(w.inner, io.NopCloser(strings.NewReader("x")), 0).Read(make([]byte, 1))
	}
}

func (w *writer) Write(p []byte) (int, error) {
	defer w.beginWrite(len(p)).End()
	return w.inner.Write(p)
}

func (w *writer) WriteString(s string) (int, error) {
	defer w.beginWrite(len(s)).End()
	return io.WriteString(w.inner, s)
}

func (w *writer) beginWrite(size int) serve.IO {
	w.settle(http.StatusOK)
	if w.written = int32(min(int(w.written)+size, bufferedBytes)); w.written < bufferedBytes {
		return serve.IO{}
	}
	return w.call.BeginIO()
}

// FlushError serves [http.ResponseController], which would otherwise flush
// behind our back through Unwrap.
func (w *writer) FlushError() error {
	w.settle(http.StatusOK)
	if w.call.IsStream() || isEventStream(w.Header()["Content-Type"]) {
		w.streamBegan()
	}
	defer w.call.BeginIO().End()
	return http.NewResponseController(w.inner).Flush()
}

// streamBegan frees the slot of a stream. The time to an error is no latency.
func (w *writer) streamBegan() {
	if w.outcome() == admission.Succeeded {
		w.call.Responded()
	} else {
		w.call.Detach()
	}
}

// outcome says how the request has ended, by what its handler has sent so far.
func (w *writer) outcome() admission.Outcome {
	switch {
	case w.status >= http.StatusInternalServerError:
		return admission.Failed
	case w.status >= http.StatusBadRequest:
		return admission.Declined
	}
	// gRPC sends its errors with the status 200.
	for _, name := range [...]string{"Grpc-Status", http.TrailerPrefix + "Grpc-Status"} {
		if values := w.header[name]; len(values) > 0 {
			if code, err := strconv.Atoi(values[0]); err == nil {
				return serve.OutcomeOfGRPC(code)
			}
		}
	}
	return admission.Succeeded
}

func (w *writer) Unwrap() http.ResponseWriter { return w.inner }

func (w *writer) hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.editHeader()
	w.body.stopReadingAhead(w.inner)
	conn, buffered, err := http.NewResponseController(w.inner).Hijack()
	if err == nil {
		w.call.BeginAnswer()
		w.call.Detach()
	}
	return conn, buffered, err
}

// noLoadReport is for a caller that is not trusted.
var noLoadReport = new(serve.LoadReport)

// editHeader runs before anything that may send a header or a trailer.
func (w *writer) editHeader() {
	w.stripProof()
	if w.call.WantsCutoff() {
		if cutoff := w.call.Cutoff(w.outcome() == admission.Failed); cutoff != 0 {
			w.inner.Header()[wire.Cutoff] = wire.CohortValues(cutoff)
		}
	}
	if w.load == nil {
		return
	}
	header := w.inner.Header()
	for key := range header {
		// A prefix, since a report can also be in a header that ends in -Bin or -Json.
		if hasPrefixFold(strings.TrimPrefix(key, http.TrailerPrefix), serve.LoadHeader) {
			delete(header, key)
		}
	}
	if w.load != noLoadReport {
		header[serve.LoadHeader] = w.load.Text
	}
}

// stripProof removes what says that the request never ran. The handler has run,
// so any such header or trailer was copied from the refusal of a dependency. So
// was a cut-off, which is not this server's.
func (w *writer) stripProof() {
	for key, values := range w.header {
		if len(key) < len(wire.Cutoff) {
			continue
		}
		name := strings.TrimPrefix(key, http.TrailerPrefix)
		if strings.EqualFold(name, wire.Refused) || strings.EqualFold(name, wire.Cutoff) ||
			(strings.EqualFold(name, serve.StatusDetails) && slices.ContainsFunc(values, holdsGRPCProof)) {
			delete(w.header, key)
		}
	}
}

func holdsGRPCProof(details string) bool {
	status, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(details, "="))
	return bytes.Contains(status, []byte(wire.RefusedDomain))
}
