package httpmw_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

// dependency is a server that records what reaches it.
type dependency struct {
	*httptest.Server
	conns atomic.Int32

	mu      sync.Mutex
	bodies  []string
	headers []http.Header
}

// newDependency answers with the handlers in turn, repeating the last.
func newDependency(t *testing.T, http2 bool, handlers ...http.HandlerFunc) *dependency {
	d := new(dependency)
	d.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		d.mu.Lock()
		d.bodies, d.headers = append(d.bodies, string(body)), append(d.headers, r.Header.Clone())
		handler := handlers[min(len(d.bodies), len(handlers))-1]
		d.mu.Unlock()
		handler(w, r)
	}))
	d.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			d.conns.Add(1)
		}
	}
	if d.EnableHTTP2 = http2; http2 {
		d.StartTLS()
	} else {
		d.Start()
	}
	t.Cleanup(d.Close)
	return d
}

func (d *dependency) seen() ([]string, []http.Header) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.bodies, d.headers
}

func (d *dependency) count() int {
	bodies, _ := d.seen()
	return len(bodies)
}

func (d *dependency) client(t *testing.T, cfg outbound.Config) *http.Client {
	cfg.AttemptTimeout = time.Minute // however starved the machine is
	client, _ := depClient(t, cfg, d.Client().Transport)
	return client
}

// depClient also checks, at the end of the test, that no place is still held.
func depClient(t testing.TB, cfg outbound.Config, base http.RoundTripper) (*http.Client, *outbound.Policy) {
	cfg.Logger = slog.New(slog.DiscardHandler)
	policy, err := outbound.New(cfg)
	require.NoError(t, err)
	client := &http.Client{Transport: httpmw.NewTransport(policy, base)}
	t.Cleanup(func() {
		client.CloseIdleConnections()
		assert.Zero(t, policy.Stats().InFlight, "a place in the bulkhead leaked")
	})
	return client, policy
}

// depAnswer takes header names and values in turn.
func depAnswer(status int, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		fmt.Fprint(w, "answer ", status)
	}
}

var (
	depOK   = depAnswer(http.StatusOK)
	depShed = depAnswer(http.StatusServiceUnavailable, wire.Refused, "queue_full")
)

func depDrop(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// depReply is a finished call. err is the transport's, or else the response's.
type depReply struct {
	status int
	header http.Header
	body   string
	err    error
}

func depSend(ctx context.Context, client *http.Client, method, url, body string, header ...string) depReply {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return depReply{err: err}
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return depRead(client.Do(req))
}

func depRead(resp *http.Response, err error) depReply {
	if err != nil {
		return depReply{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil {
		err = httpmw.ResponseError(resp)
	}
	return depReply{resp.StatusCode, resp.Header, string(body), err}
}

func depCharge(t *testing.T, client *http.Client, url string, header ...string) depReply {
	return depSend(t.Context(), client, http.MethodPost, url, "charge 5", header...)
}

func (r depReply) assertMayHaveRun(t *testing.T) {
	t.Helper()
	assert.ErrorIs(t, r.err, outbound.ErrOutcomeUnknown)
	assert.NotErrorIs(t, r.err, outbound.ErrNotSent)
	assert.Empty(t, r.header.Get(wire.Refused))
}

func depProtocols(t *testing.T, name string, test func(t *testing.T, http2 bool)) {
	for protocol, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name+"/"+protocol, func(t *testing.T) {
			t.Parallel()
			test(t, http2)
		})
	}
}

func TestTransportChargesOnce(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"500":                     depAnswer(http.StatusInternalServerError),
		"500 that claims refusal": depAnswer(http.StatusInternalServerError, wire.Refused, "cpu"),
		"bare 503":                depAnswer(http.StatusServiceUnavailable, wire.RetryAfterMs, "1"),
		"bare 429":                depAnswer(http.StatusTooManyRequests),
		"a proxy's second try":    depAnswer(http.StatusServiceUnavailable, wire.Refused, "cpu", wire.EnvoyAttempt, "2"),
		"dropped":                 depDrop,
	} {
		depProtocols(t, name, func(t *testing.T, http2 bool) {
			for key, charges := range map[string]int{"": 1, `""`: 1, "key-1": 2} {
				d := newDependency(t, http2, depOK, fault, depOK)
				client := d.client(t, outbound.Config{Internal: true})
				require.NoError(t, depCharge(t, client, d.URL).err) // net/http resends only on a used connection

				reply := depCharge(t, client, d.URL, wire.IdempotencyKey, key)
				assert.Equal(t, charges, d.count()-1, "key %q", key)
				if charges == 1 {
					reply.assertMayHaveRun(t)
					continue
				}
				assert.NoError(t, reply.err)
				bodies, headers := d.seen()
				assert.Equal(t, "charge 5", bodies[2])
				assert.Equal(t, key, headers[2].Get(wire.IdempotencyKey))
			}
		})
	}
}

func TestTransportBelievesOnlyInternalRefusals(t *testing.T) {
	depProtocols(t, "internal", func(t *testing.T, http2 bool) {
		d := newDependency(t, http2, depShed)
		reply := depCharge(t, d.client(t, outbound.Config{Internal: true, MaxAttempts: 3}), d.URL)
		assert.ErrorIs(t, reply.err, outbound.ErrNotSent)
		assert.Equal(t, "answer 503", reply.body)
		assert.Equal(t, "queue_full", reply.header.Get(wire.Refused))
		bodies, _ := d.seen()
		assert.Equal(t, []string{"charge 5", "charge 5", "charge 5"}, bodies)
	})
	depProtocols(t, "third party", func(t *testing.T, http2 bool) {
		d := newDependency(t, http2, depShed)
		depCharge(t, d.client(t, outbound.Config{}), d.URL).assertMayHaveRun(t)
		assert.Equal(t, 1, d.count())
	})
}

func TestTransportRemembersEarlierSends(t *testing.T) {
	t.Run("ours", func(t *testing.T) {
		d := newDependency(t, false, depAnswer(http.StatusBadGateway), depShed)
		reply := depCharge(t, d.client(t, outbound.Config{Internal: true, MaxAttempts: 2}), d.URL, wire.IdempotencyKey, "k")
		reply.assertMayHaveRun(t)
		assert.Zero(t, reply.status, "the refusal's body would say that nothing ran")
	})
	t.Run("net/http's, then a refusal", func(t *testing.T) {
		d := newDependency(t, false, depOK, depDrop, depShed)
		client := d.client(t, outbound.Config{Internal: true, MaxAttempts: 1})
		require.NoError(t, depCharge(t, client, d.URL).err)
		depCharge(t, client, d.URL, wire.IdempotencyKey, "k").assertMayHaveRun(t)
		assert.Equal(t, 3, d.count())
	})
	t.Run("net/http's, then a failed dial", func(t *testing.T) {
		d := newDependency(t, false, depOK, depDrop)
		var dials atomic.Int32
		client, _ := depClient(t, outbound.Config{MaxAttempts: 1, AttemptTimeout: time.Minute}, &http.Transport{
			DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
				if dials.Add(1) > 1 {
					return nil, &net.OpError{Op: "dial", Err: net.ErrClosed}
				}
				return new(net.Dialer).DialContext(ctx, network, address)
			},
		})
		require.NoError(t, depCharge(t, client, d.URL).err)
		reply := depCharge(t, client, d.URL, wire.IdempotencyKey, "k")
		assert.ErrorIs(t, reply.err, net.ErrClosed)
		reply.assertMayHaveRun(t)

		assert.ErrorIs(t, depCharge(t, client, d.URL).err, outbound.ErrNotSent, "a failed dial alone")
	})
	t.Run("a redirect's", func(t *testing.T) {
		d := newDependency(t, false, depAnswer(http.StatusSeeOther, "Location", "/receipt"), depShed)
		reply := depCharge(t, d.client(t, outbound.Config{Internal: true, MaxAttempts: 1}), d.URL)
		reply.assertMayHaveRun(t)
		_, err := outbound.Fallback(0, reply.err, depSubstitute)
		assert.Error(t, err, "the redirected GET let a fallback replace the POST")

		d = newDependency(t, false, depAnswer(http.StatusSeeOther, "Location", "/receipt"), depShed)
		assert.NotEmpty(t, depCharge(t, d.Client(), d.URL).header.Get(wire.Refused), "a plain client sees the GET's proof")
	})
}

func depMiddleware(t *testing.T, refusing bool, next http.Handler) http.HandlerFunc {
	ctrl, err := admission.New(admission.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { ctrl.Close() })
	if refusing {
		ctrl.Close()
	}
	return httpmw.New(ctrl, httpmw.Config{Trusted: func(*http.Request) bool { return true }})(next).ServeHTTP
}

func depProxy(t *testing.T, to *dependency, transport http.RoundTripper) *httputil.ReverseProxy {
	target, err := url.Parse(to.URL)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = transport
	return proxy
}

func TestTransportBehindARetryingProxy(t *testing.T) {
	server := newDependency(t, false, depDrop, depMiddleware(t, true, depOK))
	proxy := newDependency(t, false, depProxy(t, server, depRoundTripper(func(r *http.Request) (resp *http.Response, err error) {
		for attempt := 1; attempt <= 2; attempt++ {
			r = r.Clone(r.Context())
			r.Body = io.NopCloser(strings.NewReader("charge 5"))
			r.Header.Set(wire.EnvoyAttempt, strconv.Itoa(attempt))
			resp, err = server.Client().Transport.RoundTrip(r)
		}
		return resp, err
	})).ServeHTTP)

	reply := depCharge(t, proxy.client(t, outbound.Config{Internal: true}), proxy.URL)
	assert.Equal(t, http.StatusServiceUnavailable, reply.status)
	reply.assertMayHaveRun(t)
	assert.Equal(t, 1, proxy.count())
}

func TestTransportInAChain(t *testing.T) {
	const calls = 1000
	cfg := outbound.Config{Internal: true, NoBreaker: true} // a breaker would hide the budget's work
	c := newDependency(t, false, depShed)
	b := newDependency(t, false, depMiddleware(t, false, depProxy(t, c, c.client(t, cfg).Transport)))
	a := b.client(t, cfg)

	ctx := priority.NewContext(t.Context(), priority.Critical)
	for range calls {
		reply := depSend(ctx, a, http.MethodPut, b.URL, "")
		require.Equal(t, http.StatusServiceUnavailable, reply.status)
		reply.assertMayHaveRun(t) // C's refusal is not B's own
	}
	assert.Equal(t, calls+3+3, c.count(), "one each, and two starting balances")

	_, atB := b.seen()
	_, atC := c.seen()
	assert.Equal(t, "critical", atC[0].Get(wire.Priority))
	outer, _ := strconv.Atoi(atB[0].Get(wire.Timeout))
	inner, _ := strconv.Atoi(atC[0].Get(wire.Timeout))
	assert.Equal(t, 60000, outer)
	assert.True(t, inner > 0 && inner <= 59000, "the inner timeout is %d ms", inner)
}

func TestTransportHeaders(t *testing.T) {
	ours := func(h http.Header) []string {
		return []string{h.Get(wire.Priority), h.Get(wire.Attempt), h.Get(wire.Timeout), h.Get(wire.TimeoutScope)}
	}
	none := make([]string, 4)
	send := func(d *dependency, cfg outbound.Config) {
		req, err := http.NewRequestWithContext(priority.NewContext(t.Context(), priority.Low), http.MethodGet, d.URL, nil)
		require.NoError(t, err)
		req.Header.Set(wire.Priority, "critical") // as copied from a stranger's request
		require.NoError(t, depRead(d.client(t, cfg).Do(req)).err)
		assert.Equal(t, http.Header{wire.Priority: {"critical"}}, req.Header, "the caller's request was changed")
	}

	thirdParty := newDependency(t, false, depOK)
	send(thirdParty, outbound.Config{})
	internal := newDependency(t, false, depShed, depAnswer(http.StatusFound, "Location", thirdParty.URL))
	send(internal, outbound.Config{Internal: true})

	_, headers := internal.seen()
	assert.Equal(t, []string{"low", "1", "60000", "headers"}, ours(headers[0]))
	assert.Equal(t, "2", headers[1].Get(wire.Attempt))
	_, headers = thirdParty.seen()
	assert.Equal(t, none, ours(headers[0]))
	assert.Equal(t, none, ours(headers[1]), "after a redirect")
}

func TestTransportDoesNotBlameTheDependencyForTheCaller(t *testing.T) {
	d := newDependency(t, false, depAnswer(http.StatusPaymentRequired))
	client, policy := depClient(t, outbound.Config{AttemptTimeout: time.Minute}, d.Client().Transport)
	assert.NoError(t, depCharge(t, client, d.URL).err, "a decline is an answer")
	for range 30 {
		reply := depCharge(t, client, d.URL, "X-Name", "a\nb")
		assert.ErrorContains(t, reply.err, "invalid header")
		assert.ErrorIs(t, reply.err, outbound.ErrNotSent)
	}
	assert.Equal(t, outbound.BreakerClosed, policy.Stats().Breaker)
	assert.Zero(t, policy.Stats().Retries)
}

func TestTransportThrottlesRefusalsAndKeepsTheBreakerClosed(t *testing.T) {
	for name, c := range map[string]struct {
		handler             http.HandlerFunc
		internal, throttles bool
	}{
		"our own refusals":        {depShed, true, true},
		"a third party's":         {depShed, false, true},
		"a third party's 429s":    {depAnswer(http.StatusTooManyRequests), false, true},
		"one customer's own 429s": {depAnswer(http.StatusTooManyRequests), true, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, policy := depClient(t, outbound.Config{Internal: c.internal}, depRoundTripper(func(r *http.Request) (*http.Response, error) {
					w := httptest.NewRecorder()
					c.handler(w, r)
					return w.Result(), nil
				}))
				for range 100 {
					depCharge(t, client, depURL)
				}
				s := policy.Stats()
				assert.Zero(t, s.BreakerOpenings)
				assert.Equal(t, c.throttles, s.Failures[outbound.ReasonThrottled] > 0)
				assert.EqualValues(t, 100, s.Failures[outbound.ReasonThrottled]+s.Failures[outbound.ReasonRefused], "%v", s.Failures)
			})
		})
	}
}

func TestTransportForwardsNoHeaderOfAnEarlierHop(t *testing.T) {
	for _, internal := range []bool{false, true} {
		d := newDependency(t, false, depOK)
		stale := []string{wire.RequestStart, "t=1700000000.000", wire.EnvoyAttempt, "3", wire.EnvoyTimeout, "5", wire.PreviousAttempts, "2"}
		require.NoError(t, depCharge(t, d.client(t, outbound.Config{Internal: internal}), d.URL, stale...).err)
		_, headers := d.seen()
		for name := range headers[0] {
			assert.NotContains(t, stale, name)
		}
	}
}

func TestTransportErrorsAreThoseOfTheBase(t *testing.T) {
	secure := newDependency(t, true, depOK)
	secure.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	for name, c := range map[string]struct {
		url       string
		handshake time.Duration
		attempts  uint64
	}{
		"an unknown certificate": {url: secure.URL, attempts: 1},
		"no TLS":                 {url: strings.Replace(newDependency(t, false, depOK).URL, "http", "https", 1), attempts: 1},
		"a handshake timeout":    {url: "https://" + silent.Addr().String(), handshake: time.Millisecond, attempts: 4},
	} {
		base := &http.Transport{TLSHandshakeTimeout: c.handshake}
		client, policy := depClient(t, outbound.Config{AttemptTimeout: time.Minute}, base)
		want, got := depCharge(t, &http.Client{Transport: base}, c.url).err, depCharge(t, client, c.url).err
		assert.EqualError(t, got, want.Error(), name)
		assert.Equal(t, os.IsTimeout(want), os.IsTimeout(got), name)
		assert.ErrorIs(t, got, outbound.ErrNotSent, name)
		assert.Equal(t, c.attempts, policy.Stats().Attempts, name)
	}
}

func TestTransportKeepsAnUpgradedConnectionWritable(t *testing.T) {
	d := newDependency(t, false, func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.CopyN(conn, buffered, 4)
		}
	})
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, d.URL, nil)
	require.NoError(t, err)
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
	resp, err := d.client(t, outbound.Config{}).Do(req)
	require.NoError(t, err)
	fmt.Fprint(resp.Body.(io.Writer), "ping")
	assert.Equal(t, "ping", depRead(resp, nil).body)
}

type depRoundTripper func(*http.Request) (*http.Response, error)

func (f depRoundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
