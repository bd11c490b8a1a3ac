package httpmw

import (
	"errors"
	"io"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/serve"
)

const (
	// maxReadAhead is the size of the largest body that is read while its
	// request waits.
	maxReadAhead = 4 << 10
	// uploadGrace is how long a client gets to finish sending a body that nobody
	// wants. net/http reads it before it answers, to keep the connection.
	uploadGrace = time.Second
)

// requestBody is the handler's Request.Body. It frees the slot while a slow
// client uploads, and serves what was read ahead.
type requestBody struct {
	source io.ReadCloser
	call   *serve.Call
	ahead  *readAhead
	// overran is set if the last read took an [http.MaxBytesReader] past its
	// limit. A handler may read and answer on different goroutines.
	overran atomic.Bool
}

// canReadAhead reports whether reading the body early is needed and harmless.
// It is needed on HTTP/1, where net/http notices a disconnect only once the body
// has been read. It would do harm if it invited an upload, took bytes from
// another protocol, or filled in trailers while the handler looks at them.
func canReadAhead(r *http.Request) bool {
	return r.ProtoMajor == 1 && r.ContentLength != 0 && r.ContentLength <= maxReadAhead &&
		r.Body != nil && r.Body != http.NoBody && r.Trailer == nil && r.Method != http.MethodConnect &&
		r.Header["Expect"] == nil && r.Header["Upgrade"] == nil
}

// readAhead starts reading, on another goroutine because the client may be slow.
// The size is -1 if unknown.
func (b *requestBody) readAhead(size int64) {
	if size < 0 {
		size = maxReadAhead
	}
	// The spare byte lets the last read find the end of a body that just fits.
	b.ahead = &readAhead{data: make([]byte, 0, size+1), running: true}
	b.ahead.changed.L = &b.ahead.mu
	go b.ahead.fill(b.source)
}

func (b *requestBody) Read(p []byte) (n int, err error) {
	defer b.call.BeginIO().End()
	if b.ahead != nil {
		n, err = b.ahead.take(p)
	}
	if n == 0 && err == nil {
		n, err = b.source.Read(p)
	}
	// A MaxBytesReader cuts its last buffer to one byte past its limit.
	overran := n > 0 && n == len(p) && len(p) < cap(p) && cutByMaxBytesReader()
	if overran != b.overran.Load() {
		b.overran.Store(overran)
	}
	return n, err
}

func (b *requestBody) Close() error {
	defer b.call.BeginIO().End() // net/http reads the rest
	if b.ahead != nil {
		b.ahead.discard()
	}
	return b.source.Close()
}

// cutByMaxBytesReader reports whether a read's buffer was cut short by an
// [http.MaxBytesReader], and not by its caller. Only the stack tells: that reader
// reports an overrun through an unexported method, which no wrapper can have.
func cutByMaxBytesReader() (found bool) {
	var callers [4]uintptr
	for _, pc := range callers[:runtime.Callers(3, callers[:])] {
		switch runtime.FuncForPC(pc - 1).Name() {
		case "net/http.(*maxBytesReader).Read":
			found = true
		case "io.ReadAtLeast", "io.(*LimitedReader).Read":
			return false
		}
	}
	return found
}

// stopReadingAhead returns once no goroutine of ours touches the connection.
func (b *requestBody) stopReadingAhead(w http.ResponseWriter) {
	if b.ahead == nil || !b.ahead.stop() {
		return
	}
	setReadDeadline(w, time.Now().Add(uploadGrace))
	if b.ahead.wait(); errors.Is(b.ahead.end(), io.EOF) {
		// net/http now watches for a disconnect, and would take a timeout for one.
		setReadDeadline(w, time.Time{})
	}
}

// abandon keeps a slow upload from holding up the refusal of its request.
func (b *requestBody) abandon(w http.ResponseWriter, r *http.Request) {
	if b.source != nil && r.ProtoMajor == 1 && (b.ahead == nil || b.ahead.end() == nil) {
		setReadDeadline(w, time.Now().Add(uploadGrace))
		b.stopReadingAhead(w)
	}
}

func setReadDeadline(w http.ResponseWriter, due time.Time) {
	// Where there are no deadlines, the server's ReadTimeout is the bound.
	_ = http.NewResponseController(w).SetReadDeadline(due)
}

// readAhead is the start of a body, read while its request waited.
type readAhead struct {
	mu      sync.Mutex
	changed sync.Cond
	data    []byte // read and not yet taken; its spare capacity belongs to fill
	err     error  // what follows data
	running bool
	stopped bool // fill is to start no further read
}

func (a *readAhead) fill(source io.Reader) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.err == nil && !a.stopped && len(a.data) < cap(a.data) {
		spare := a.data[len(a.data):cap(a.data)]
		a.mu.Unlock()
		n, err := source.Read(spare)
		a.mu.Lock()
		a.data, a.err = a.data[:len(a.data)+n], err
	}
	a.running = false
	a.changed.Broadcast()
}

// take returns 0 and nil when the rest must come from the source.
func (a *readAhead) take(p []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped = true
	for a.running && len(a.data) == 0 {
		a.changed.Wait()
	}
	n := copy(p, a.data)
	if a.data = a.data[n:]; len(a.data) > 0 {
		return n, nil
	}
	return n, a.err
}

// stop reports whether fill has yet to end.
func (a *readAhead) stop() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped = true
	return a.running
}

func (a *readAhead) wait() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.running {
		a.changed.Wait()
	}
}

// end returns the error that ended the body, or nil if there is more to come.
func (a *readAhead) end() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.err
}

// discard leaves all later reads to the source.
func (a *readAhead) discard() {
	a.stop()
	a.wait()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.data, a.err = nil, nil
}
