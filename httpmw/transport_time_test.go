package httpmw_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
)

const depURL = "http://dependency.test"

// depInMemory serves without sockets, so that virtual time can pass.
func depInMemory(t testing.TB, handler http.HandlerFunc) *http.Transport {
	listener := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return &http.Transport{DialContext: listener.dial}
}

// pipeListener accepts the far ends of net.Pipes. gRPC's bufconn will not do:
// net/http ends each request by setting a read deadline in the past and clearing
// it, and bufconn applies that from a timer, which may cancel the next request.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (*pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "pipe"} }

// depTrickle sends a dot a second for a minute.
func depTrickle(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(status)
		for range 60 {
			fmt.Fprint(w, ".")
			_ = http.NewResponseController(w).Flush()
			select {
			case <-time.After(time.Second):
			case <-r.Context().Done():
				return
			}
		}
	}
}

func TestTransportTimeoutEndsAtTheHeaders(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusInternalServerError} {
		synctest.Test(t, func(t *testing.T) {
			client, _ := depClient(t, outbound.Config{}, depInMemory(t, depTrickle(status)))
			reply := depSend(t.Context(), client, http.MethodGet, depURL, "")
			assert.Equal(t, status, reply.status)
			assert.Len(t, reply.body, 60)
		})
	}
}

func TestTransportTimeoutEndsAtTheHeadersForTheServerToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := depClient(t, outbound.Config{Internal: true}, depInMemory(t, depMiddleware(t, false, depTrickle(http.StatusOK))))
		assert.Len(t, depSend(t.Context(), client, http.MethodGet, depURL, "").body, 60)
	})
}

func TestTransportTimesOut(t *testing.T) {
	for method, want := range map[string]time.Duration{http.MethodPost: 2 * time.Second, http.MethodGet: 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			client, _ := depClient(t, outbound.Config{}, depInMemory(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
			start := time.Now()
			reply := depSend(t.Context(), client, method, depURL, "")
			assert.Equal(t, want, time.Since(start))
			assert.ErrorIs(t, reply.err, context.DeadlineExceeded)
			assert.NotErrorIs(t, reply.err, context.Canceled)
			reply.assertMayHaveRun(t)
		})
	}
}

func TestTransportHonoursHints(t *testing.T) {
	for _, c := range []struct {
		name, value      string
		earliest, latest time.Duration
		attempts         int
	}{
		{wire.RetryAfter, "2", 2 * time.Second, 3 * time.Second, 2},
		{wire.RetryAfterMs, "300", 300 * time.Millisecond, 450 * time.Millisecond, 2},
		{wire.RetryAfter, "Sat, 01 Jan 2000 00:00:02 GMT", 2 * time.Second, 3 * time.Second, 2},
		{wire.RetryAfter, "soon", 0, 100 * time.Millisecond, 2},
		{wire.RetryAfter, "6", 0, 0, 1},
		{wire.RetryAfterMs, "99999999999999999999999", 0, 0, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			client, policy := depClient(t, outbound.Config{MaxAttempts: 2}, depInMemory(t, depAnswer(http.StatusServiceUnavailable, c.name, c.value)))
			start := time.Now()
			reply := depSend(t.Context(), client, http.MethodGet, depURL, "")
			assert.Equal(t, "answer 503", reply.body)
			assert.WithinRange(t, time.Now(), start.Add(c.earliest), start.Add(c.latest), c.value)
			assert.EqualValues(t, c.attempts, policy.Stats().Attempts, c.value)
		})
	}
}

func TestTransportHoldsItsPlaceUntilTheBodyEnds(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *http.Response, context.CancelFunc){
		"closed": func(_ *testing.T, resp *http.Response, _ context.CancelFunc) { resp.Body.Close() },
		"read":   func(_ *testing.T, resp *http.Response, _ context.CancelFunc) { _, _ = io.Copy(io.Discard, resp.Body) },
		"left":   func(_ *testing.T, _ *http.Response, cancel context.CancelFunc) { cancel() },
		"cut": func(t *testing.T, resp *http.Response, cancel context.CancelFunc) {
			cancel()
			_, err := io.Copy(io.Discard, resp.Body)
			assert.ErrorIs(t, err, outbound.ErrOutcomeUnknown)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, policy := depClient(t, outbound.Config{MaxConcurrency: 1}, depInMemory(t, depTrickle(http.StatusOK)))
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				req, err := http.NewRequestWithContext(ctx, http.MethodGet, depURL, nil)
				require.NoError(t, err)
				resp, err := client.Do(req)
				require.NoError(t, err)
				assert.ErrorContains(t, depCharge(t, client, depURL).err, "bulkhead_full (not sent)")
				end(t, resp, cancel)
				synctest.Wait()
				assert.Zero(t, policy.Stats().InFlight)
			})
		})
	}
}

func TestTransportReusesTheConnectionOfAFailedAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base, dials := depInMemory(t, depShed), 0
		dial := base.DialContext
		base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			dials++
			return dial(ctx, network, address)
		}
		client, policy := depClient(t, outbound.Config{Internal: true}, base)
		depCharge(t, client, depURL)
		assert.EqualValues(t, 4, policy.Stats().Attempts)
		assert.Equal(t, 1, dials)
	})
}

// depBody counts the bodies that are open.
type depBody struct {
	io.Reader
	open *atomic.Int32
}

func (b depBody) Close() error { b.open.Add(-1); return nil }

func TestTransportLeaksNoBody(t *testing.T) {
	errBase := errors.New("lost")
	for name, c := range map[string]struct {
		prepare  func(*http.Request, context.CancelFunc)
		base     func() error // runs before the base transport answers 503
		attempts int
	}{
		"retries run out":   {attempts: 4},
		"already canceled":  {prepare: func(_ *http.Request, cancel context.CancelFunc) { cancel() }},
		"canceled meantime": {attempts: 1, prepare: func(_ *http.Request, cancel context.CancelFunc) { time.AfterFunc(1, cancel) }},
		"no GetBody":        {attempts: 1, prepare: func(r *http.Request, _ context.CancelFunc) { r.GetBody = nil }},
		"GetBody fails": {attempts: 1, prepare: func(r *http.Request, _ context.CancelFunc) {
			r.GetBody = func() (io.ReadCloser, error) { return nil, errBase }
		}},
		"errors":                    {attempts: 4, base: func() error { return errBase }},
		"answers after the timeout": {attempts: 2, base: func() error { time.Sleep(3 * time.Second); return nil }},
		"panics":                    {attempts: 1, base: func() error { panic(errBase) }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var open atomic.Int32
				newBody := func() (io.ReadCloser, error) { open.Add(1); return depBody{strings.NewReader("x"), &open}, nil }
				attempts := 0
				client, _ := depClient(t, outbound.Config{}, depRoundTripper(func(r *http.Request) (*http.Response, error) {
					attempts++
					r.Body.Close()
					if c.base != nil {
						if err := c.base(); err != nil {
							return nil, err
						}
					}
					body, _ := newBody()
					return &http.Response{StatusCode: http.StatusServiceUnavailable, Header: http.Header{wire.RetryAfterMs: {"1"}}, Body: body}, nil
				}))
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				body, _ := newBody()
				req, err := http.NewRequestWithContext(ctx, http.MethodPut, depURL, body)
				require.NoError(t, err)
				if req.GetBody = newBody; c.prepare != nil {
					c.prepare(req, cancel)
				}
				if name == "panics" {
					assert.PanicsWithValue(t, errBase, func() { depRead(client.Do(req)) })
				} else {
					assert.Error(t, depRead(client.Do(req)).err)
				}
				assert.Equal(t, c.attempts, attempts)
				assert.Zero(t, open.Load())
			})
		})
	}
}

func BenchmarkTransport(b *testing.B) {
	stub := depRoundTripper(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("ok"))}, nil
	})
	for _, network := range []string{"stub", "server"} {
		for _, guard := range []string{"bare", "third-party", "internal"} {
			b.Run(network+"/"+guard, func(b *testing.B) {
				var transport http.RoundTripper = stub
				if network == "server" {
					transport = depInMemory(b, depOK)
				}
				if guard != "bare" {
					policy, err := outbound.New(outbound.Config{Internal: guard == "internal"})
					require.NoError(b, err)
					transport = httpmw.NewTransport(policy, transport)
				}
				req, err := http.NewRequestWithContext(b.Context(), http.MethodGet, depURL, nil)
				require.NoError(b, err)
				b.ReportAllocs()
				for b.Loop() {
					resp, err := transport.RoundTrip(req)
					if err != nil {
						b.Fatal(err)
					}
					_, _ = io.Copy(io.Discard, resp.Body)
					resp.Body.Close()
				}
			})
		}
	}
}
