package httpmw_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/outbound"
)

// depBegin sends a 200 with the given header and the start of a body, and goes on with rest.
func depBegin(name, value string, rest http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(name, value)
		fmt.Fprint(w, "{")
		_ = http.NewResponseController(w).Flush()
		rest(w, r)
	}
}

func depHang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func depAfter(d time.Duration, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(d):
			next(w, r)
		case <-r.Context().Done():
		}
	}
}

// depCrowd makes 25 calls at once, enough to open a breaker.
func depCrowd(call func()) {
	var calls sync.WaitGroup
	for range 25 {
		calls.Go(call)
	}
	calls.Wait()
}

func TestTransportJudgesACallByItsBody(t *testing.T) {
	const s, kind = time.Second, "Content-Type"
	rest := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "}") }
	for name, c := range map[string]struct {
		handler        http.HandlerFunc
		deadline, took time.Duration
		fails, opens   bool
	}{
		"cut":                          {handler: depBegin("Content-Length", "2", depDrop), fails: true, opens: true},
		"stalled":                      {handler: depBegin("Content-Length", "2", depHang), took: 5 * s, fails: true, opens: true},
		"stalled, of unknown length":   {handler: depBegin(kind, "application/json", depHang), took: 15 * s, fails: true, opens: true},
		"stalled until the deadline":   {handler: depBegin("Content-Length", "2", depHang), deadline: s / 2, took: s / 2, fails: true, opens: true},
		"slow and steady":              {handler: depTrickle(http.StatusOK), took: 60 * s},
		"steady until the deadline":    {handler: depTrickle(http.StatusOK), deadline: 3900 * time.Millisecond, took: 3900 * time.Millisecond, fails: true},
		"a quiet event stream":         {handler: depBegin(kind, "Text/Event-Stream; charset=utf-8", depAfter(time.Hour, rest)), took: time.Hour},
		"a stream until the deadline":  {handler: depBegin(kind, "application/x-ndjson", depHang), deadline: 3 * s, took: 3 * s, fails: true},
		"streams cut at once":          {handler: depBegin(kind, "text/event-stream", depDrop), fails: true, opens: true},
		"old streams cut by a restart": {handler: depBegin(kind, "text/event-stream", depAfter(60*s, depDrop)), took: 60 * s, fails: true},
		"a gRPC error in the header":   {handler: depAnswer(http.StatusOK, "Grpc-Status", "13"), fails: true, opens: true},
		"a gRPC decline in the header": {handler: depAnswer(http.StatusOK, "Grpc-Status", "5")},
		"a gRPC error in the trailer": {took: s, opens: true, handler: depBegin(kind, "application/grpc", func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(s)
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "14")
		})},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, policy := depClient(t, outbound.Config{}, depInMemory(t, c.handler))
				ctx, start := t.Context(), time.Now()
				if c.deadline > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, c.deadline)
					defer cancel()
				}
				depCrowd(func() { assert.Equal(t, c.fails, depSend(ctx, client, http.MethodPost, depURL, "").err != nil) })
				assert.Equal(t, c.took, time.Since(start))
				assert.Equal(t, c.opens, policy.Stats().Breaker == outbound.BreakerOpen)
			})
		})
	}
}

func TestAProbeIsJudgedByItsBody(t *testing.T) {
	for name, c := range map[string]struct {
		probe http.HandlerFunc
		want  outbound.BreakerState
	}{
		"cut":           {depBegin("Content-Length", "2", depAfter(time.Second, depDrop)), outbound.BreakerOpen},
		"whole":         {depOK, outbound.BreakerClosed},
		"a long stream": {depBegin("Content-Type", "text/event-stream", depAfter(time.Minute, depDrop)), outbound.BreakerClosed},
		"stalled":       {depBegin("Content-Type", "text/plain", depHang), outbound.BreakerHalfOpen},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, policy := depClient(t, outbound.Config{}, depInMemory(t, func(w http.ResponseWriter, r *http.Request) {
					map[string]http.HandlerFunc{"POST": depDrop, "GET": c.probe}[r.Method](w, r)
				}))
				depCrowd(func() { depCharge(t, client, depURL) })
				time.Sleep(6 * time.Second)
				var probe sync.WaitGroup
				probe.Go(func() { depSend(t.Context(), client, http.MethodGet, depURL, "") })
				time.Sleep(5500 * time.Millisecond)
				assert.Equal(t, c.want, policy.Stats().Breaker)
				probe.Wait()
			})
		})
	}
}

func TestTransportFreesThePlaceOfAResponseWithNoBody(t *testing.T) {
	for method, status := range map[string]int{http.MethodHead: 200, http.MethodDelete: 204, http.MethodGet: 304, http.MethodPost: 201} {
		depProtocols(t, method, func(t *testing.T, http2 bool) {
			d := newDependency(t, http2, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
			client := d.client(t, outbound.Config{MaxConcurrency: 1})
			for range 3 {
				req, err := http.NewRequestWithContext(context.Background(), method, d.URL, nil)
				require.NoError(t, err)
				_, err = client.Do(req)
				require.NoError(t, err)
			}
		})
	}
}

func TestTransportFreesThePlaceOfAForgottenBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, policy := depClient(t, outbound.Config{}, depInMemory(t, depOK))
		resp, err := client.Get(depURL)
		require.NoError(t, err)
		assert.Equal(t, 1, policy.Stats().InFlight)
		time.Sleep(time.Minute)
		assert.Zero(t, policy.Stats().InFlight)
		assert.Equal(t, "answer 200", depRead(resp, nil).body)
	})
}

// depSlowSource gives a byte after each pause.
type depSlowSource struct {
	pause time.Duration
	bytes int
}

func (s *depSlowSource) Read(p []byte) (int, error) {
	if s.bytes == 0 {
		return 0, io.EOF
	}
	time.Sleep(s.pause)
	s.bytes--
	return copy(p, "x"), nil
}

func TestTransportDoesNotCountTheTimeOfAnUpload(t *testing.T) {
	reading := func(next http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if _, err := io.Copy(io.Discard, r.Body); err == nil && r.Context().Err() == nil {
				next(w, r)
			} else {
				depDrop(w, r)
			}
		}
	}
	for name, c := range map[string]struct {
		source    depSlowSource
		backend   http.HandlerFunc
		ok, opens bool
	}{
		"steady":                  {source: depSlowSource{100 * time.Millisecond, 30}, backend: reading(depOK), ok: true},
		"one long pause":          {source: depSlowSource{3 * time.Second, 1}, backend: reading(depOK), ok: true},
		"longer than the call":    {source: depSlowSource{time.Second, 30}, backend: reading(depOK), ok: true},
		"stalled":                 {source: depSlowSource{time.Minute, 1}, backend: reading(depOK)},
		"then the backend hangs":  {source: depSlowSource{time.Second, 3}, backend: reading(depHang), opens: true},
		"then the backend breaks": {source: depSlowSource{time.Second, 3}, backend: reading(depDrop), opens: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, policy := depClient(t, outbound.Config{Internal: true}, depInMemory(t, depMiddleware(t, false, c.backend)))
				depCrowd(func() {
					source := c.source
					reply := depRead(client.Post(depURL, "text/plain", io.MultiReader(strings.NewReader("x"), &source)))
					assert.Equal(t, c.ok, reply.err == nil, reply.err)
				})
				assert.Equal(t, c.opens, policy.Stats().Breaker == outbound.BreakerOpen)
				time.Sleep(time.Minute) // for the sources
			})
		})
	}
}
