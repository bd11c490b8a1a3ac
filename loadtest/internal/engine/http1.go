package engine

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"
)

const (
	maxResponseHead = 1 << 20
	// A larger body is not copied, and is written while the response is read.
	maxCopiedBody = 4 << 10
	// A connection that was idle for longer is checked before it is used.
	trustIdleFor = 5 * time.Millisecond
)

// http1Client speaks HTTP/1.1 on the caller's goroutine, from requests that were
// serialized beforehand. An http.Transport spends three more goroutines on
// each connection, and in a storm every attempt is a new connection.
type http1Client struct {
	template func(*call) (*template, error)
	dialer   *dialer
	tls      *tls.Config

	mu   sync.Mutex
	open map[*http1Conn]struct{} // nil once closed
	idle []*http1Conn
}

// template is a serialized request, cut where headers can be added.
type template struct {
	source  *Request
	request *http.Request
	head    []byte
	body    []byte
}

type http1Conn struct {
	net.Conn
	tcp *net.TCPConn
	// in bounds the head of a response, which the parser keeps in memory.
	in       io.LimitedReader
	lastUsed time.Time // zero until the first response
}

func http1Clients(plan *Plan, target *url.URL, d *dialer) (func() (client, error), error) {
	templates, err := encodeAll(plan, func(r *Request) (*template, error) {
		request, err := httpRequest(r, target)
		var text bytes.Buffer
		if err == nil {
			err = request.Write(&text)
		}
		head, body, _ := bytes.Cut(text.Bytes(), []byte("\r\n\r\n"))
		return &template{r, request, head, body}, err
	})
	config := d.tls.Clone()
	if config != nil {
		config.NextProtos = []string{"http/1.1"}
	}
	return func() (client, error) {
		return &http1Client{template: templates, dialer: d, tls: config, open: make(map[*http1Conn]struct{})}, nil
	}, err
}

func (h *http1Client) connect(ctx context.Context) error {
	conn, err := h.dial(ctx)
	if err == nil {
		h.release(conn, true)
	}
	return err
}

func (h *http1Client) dial(ctx context.Context) (*http1Conn, error) {
	tcp, err := h.dialer.dial(ctx)
	if err != nil {
		return nil, err
	}
	conn := &http1Conn{Conn: tcp, tcp: tcp.(*net.TCPConn)}
	if h.tls != nil {
		secure := tls.Client(tcp, h.tls)
		if err := secure.HandshakeContext(ctx); err != nil {
			tcp.Close()
			return nil, &net.OpError{Op: "dial", Net: "tls", Err: err}
		}
		conn.Conn = secure
	}
	conn.in.R = conn.Conn

	h.mu.Lock()
	defer h.mu.Unlock()
	if h.open == nil {
		tcp.Close()
		return nil, context.Canceled
	}
	h.open[conn] = struct{}{}
	return conn, nil
}

// take returns the most recently used connection that is still good, or a new one.
func (h *http1Client) take(ctx context.Context, now, deadline time.Time) (*http1Conn, error) {
	for {
		h.mu.Lock()
		n := len(h.idle)
		if n == 0 {
			h.mu.Unlock()
			break
		}
		conn := h.idle[n-1]
		h.idle = h.idle[:n-1]
		h.mu.Unlock()
		if now.Sub(conn.lastUsed) < trustIdleFor {
			return conn, nil
		}
		// TLS session tickets follow the handshake; any other unread bytes mean that the server is closing.
		if closed, unread := peek(conn.tcp); !closed && (!unread || h.tls != nil && conn.lastUsed.IsZero()) {
			return conn, nil
		}
		h.release(conn, false)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return h.dial(ctx)
}

func (h *http1Client) release(conn *http1Conn, reusable bool) {
	if !reusable {
		conn.tcp.Close()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if reusable {
		h.idle = append(h.idle, conn)
	} else {
		delete(h.open, conn)
	}
}

func (h *http1Client) send(ctx context.Context, c *call, timeout time.Duration) verdict {
	t, err := h.template(c)
	if err != nil {
		return unencodable(err)
	}
	now := time.Now()
	conn, err := h.take(ctx, now, now.Add(timeout))
	if err != nil {
		return judgeError(err)
	}
	_ = conn.SetDeadline(now.Add(timeout)) // fails only on a closed connection, as the write then will
	written := write(conn, t, c, timeout)
	// A server may answer before it has read the body, or hang up after answering,
	// so the response is read whatever becomes of the write.
	var v verdict
	response, err := readHead(conn, t, c)
	if err == nil {
		v, err = readResponse(response, t.source)
	}
	conn.lastUsed = time.Now()
	h.release(conn, written() && err == nil && !response.Close && c.in.Buffered() == 0)
	if err != nil {
		return judgeError(err)
	}
	return v
}

// readHead reads up to the body of the final response.
func readHead(conn *http1Conn, t *template, c *call) (*http.Response, error) {
	if c.in == nil {
		c.in = bufio.NewReaderSize(nil, 2<<10)
	}
	c.in.Reset(&conn.in)
	conn.in.N = maxResponseHead
	for {
		response, err := http.ReadResponse(c.in, t.request)
		switch {
		case err != nil && conn.in.N <= 0:
			return nil, errLongHead
		case err != nil:
			return nil, err
		case response.StatusCode == http.StatusSwitchingProtocols:
			response.Close = true
			return response, nil
		case response.StatusCode >= http.StatusOK:
			conn.in.N = math.MaxInt64
			return response, nil
		}
	}
}

var errLongHead = errors.New("the response's headers are longer than 1 MiB")

// write sends the request. The function that it returns stops a write that is
// still under way, and reports whether all was written.
func write(conn *http1Conn, t *template, c *call, timeout time.Duration) (written func() bool) {
	c.out = append(c.out[:0], t.head...)
	c.addHeaders(timeout, func(name, value string) { c.out = append(c.out, "\r\n"+name+": "+value...) })
	c.out = append(c.out, "\r\n\r\n"...)
	if len(t.body) <= maxCopiedBody {
		c.out = append(c.out, t.body...)
		_, err := conn.Write(c.out)
		return func() bool { return err == nil }
	}
	done := make(chan error)
	go func() {
		_, err := (&net.Buffers{c.out, t.body}).WriteTo(conn.Conn)
		done <- err
	}()
	return func() bool {
		_ = conn.SetWriteDeadline(time.Now()) // fails only on a closed connection, which ends the write too
		return <-done == nil
	}
}

func (h *http1Client) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for conn := range h.open {
		conn.tcp.Close()
	}
	h.open, h.idle = nil, nil
}
