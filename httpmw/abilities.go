package httpmw

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
)

// withAbilities returns w with the optional methods that work on the writer
// inside it, and no others: handlers test for them to choose what to do. Each
// variant is a single pointer, so putting it in an interface allocates nothing.
func (w *writer) withAbilities() http.ResponseWriter {
	switch w.inner.(type) {
	case http1Abilities:
		return http1Writer{flushHijackWriter{flushWriter{w}}}
	case http2Abilities:
		if !reaches[http.Hijacker](w.inner) {
			return http2Writer{flushWriter{w}}
		}
	}
	switch flushes, hijacks := reaches[http.Flusher](w.inner), reaches[http.Hijacker](w.inner); {
	case flushes && hijacks:
		return flushHijackWriter{flushWriter{w}}
	case flushes:
		return flushWriter{w}
	case hijacks:
		return hijackWriter{w}
	default:
		return w
	}
}

// reaches reports whether [http.ResponseController] would find a T in w.
func reaches[T any](w http.ResponseWriter) bool {
	for {
		if _, ok := w.(T); ok {
			return true
		}
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return false
		}
		w = wrapper.Unwrap()
	}
}

// closeNotifier is the deprecated http.CloseNotifier, which gin still requires.
type closeNotifier interface{ CloseNotify() <-chan bool }

type http1Abilities interface {
	http.Flusher
	http.Hijacker
	io.ReaderFrom
	closeNotifier
}

type http2Abilities interface {
	http.Flusher
	http.Pusher
	closeNotifier
}

type flushWriter struct{ *writer }

func (w flushWriter) Flush() { _ = w.FlushError() }

type hijackWriter struct{ *writer }

func (w hijackWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) { return w.hijack() }

type flushHijackWriter struct{ flushWriter }

func (w flushHijackWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) { return w.hijack() }

type http1Writer struct{ flushHijackWriter }

func (w http1Writer) CloseNotify() <-chan bool { return w.inner.(closeNotifier).CloseNotify() }

// ReadFrom keeps sendfile for files. Any other source may itself be the slow
// party, and time spent on a dependency must hold the slot, so there only the
// writes are watched.
func (w http1Writer) ReadFrom(source io.Reader) (int64, error) {
	if !isFile(source) {
		buffer := copyBuffers.Get().(*copyBuffer)
		defer copyBuffers.Put(buffer)
		return io.CopyBuffer(w.writer, source, buffer[:])
	}
	w.editHeader()
	w.call.BeginAnswer()
	defer w.call.BeginIO().End()
	n, err := w.inner.(io.ReaderFrom).ReadFrom(source)
	if n > 0 && w.status == 0 {
		w.status = http.StatusOK
	}
	return n, err
}

type copyBuffer [32 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

func isFile(source io.Reader) bool {
	if limited, ok := source.(*io.LimitedReader); ok {
		source = limited.R
	}
	// Not *os.File, which hides behind another type when io.Copy is given one.
	_, ok := source.(interface{ Stat() (os.FileInfo, error) })
	return ok
}

type http2Writer struct{ flushWriter }

func (w http2Writer) CloseNotify() <-chan bool { return w.inner.(closeNotifier).CloseNotify() }

func (w http2Writer) Push(target string, options *http.PushOptions) error {
	return w.inner.(http.Pusher).Push(target, options)
}
