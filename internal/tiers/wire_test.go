package tiers

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

// arrive sends one request with the given cohort headers, and returns the cohort
// and the headers that its handler saw.
func arrive(t *testing.T, config httpmw.Config, values ...string) (cohort priority.Cohort, header []string) {
	request, out := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil), httptest.NewRecorder()
	request.Header[wire.Cohort] = values
	server := newSystem(t).serve(config, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cohort, header = priority.CohortFromContext(r.Context()), r.Header[wire.Cohort]
		w.Header().Set(wire.Cutoff, "900") // as a proxy would copy it
		w.WriteHeader(http.StatusOK)
	}))
	server.handler.ServeHTTP(out, request)
	assert.Empty(t, out.Result().Header[wire.Cutoff], "a handler's cut-off is removed")
	assert.Zero(t, server.ctrl.Stats().IgnoredHeaders)
	return cohort, header
}

func TestOnlyATrustedCallerChoosesTheCohort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ada := func(*http.Request) string { return "ada" }
		cohort, _ := arrive(t, httpmw.Config{Trusted: trustAll, User: ada}, "900", " 417, nonsense")
		assert.EqualValues(t, 417, cohort)

		hers, _ := arrive(t, httpmw.Config{User: ada})
		cohort, header := arrive(t, httpmw.Config{User: ada}, "1000")
		assert.Equal(t, hers, cohort)
		assert.Less(t, cohort, priority.MaxCohort)
		assert.Empty(t, header)

		drawn := map[priority.Cohort]bool{}
		for range 10 {
			stranger, _ := arrive(t, httpmw.Config{}, "1000")
			garbled, _ := arrive(t, httpmw.Config{Trusted: trustAll}, "1001")
			drawn[stranger], drawn[garbled] = true, true
		}
		assert.Greater(t, len(drawn), 12)
		assert.NotContains(t, drawn, priority.Cohort(0))
	})
}

func TestAStreamOrLeftOverWorkKeepsNoCohort(t *testing.T) {
	var kept context.Context
	server := newSystem(t).serve(httpmw.Config{}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		kept = context.WithoutCancel(r.Context())
		assert.NotZero(t, priority.CohortFromContext(kept))
		if r.URL.Path == "/stream" {
			httpmw.MarkStream(r.Context())
			assert.NoError(t, http.NewResponseController(w).Flush())
			assert.Zero(t, priority.CohortFromContext(kept))
		}
	}))
	for _, path := range []string{"/", "/stream"} {
		assert.True(t, get(t.Context(), server, path))
		assert.Zero(t, priority.CohortFromContext(kept))
	}
}

// announcer answers every call with a cut-off.
type announcer struct {
	cutoff  string
	cohorts []string
}

func (a *announcer) RoundTrip(r *http.Request) (*http.Response, error) {
	a.cohorts = append(a.cohorts, r.Header[wire.Cohort]...)
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{wire.Cutoff: {a.cutoff}}, Body: http.NoBody}, nil
}

func TestWhoHeedsACutoff(t *testing.T) {
	for name, c := range map[string]struct {
		config        outbound.Config
		cutoff        string
		sends, heeded bool
	}{
		"internal":      {outbound.Config{Internal: true}, "600", true, true},
		"a lower one":   {outbound.Config{Internal: true}, "500", true, false},
		"a garbled one": {outbound.Config{Internal: true}, "6000", true, false},
		"third party":   {outbound.Config{}, "600", false, false},
		"no breaker":    {outbound.Config{Internal: true, NoBreaker: true}, "600", true, false},
		"observing":     {outbound.Config{Internal: true, Observe: true}, "600", true, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			policy, err := outbound.New(c.config)
			assert.NoError(t, err)
			server, ctx := &announcer{cutoff: c.cutoff}, priority.WithCohort(t.Context(), 500)
			client, sent := httpmw.NewTransport(policy, server), 0
			for range 500 {
				time.Sleep(10 * time.Millisecond)
				resp, err := client.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodPost, "http://service/", nil))
				if err != nil {
					assert.ErrorIs(t, err, outbound.ErrNotSent)
					continue
				}
				resp.Body.Close()
				sent++
			}
			assert.Equal(t, c.sends, len(server.cohorts) > 0 && server.cohorts[0] == "500", name)
			if !c.heeded {
				assert.Equal(t, 500, sent, name)
				return
			}
			assert.InDelta(t, 35, sent, 12, "some to agree on it, then four a second")
			time.Sleep(time.Second)
			assert.Zero(t, policy.Stats().Throttled, "it lapses")
		})
	}
}

// queue answers one call in five, and lets the others time out.
type queue struct {
	calls  atomic.Int64
	header http.Header
}

func (q *queue) RoundTrip(r *http.Request) (*http.Response, error) {
	if q.calls.Add(1)%5 != 1 {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	return &http.Response{StatusCode: http.StatusOK, Header: q.header.Clone(), Body: http.NoBody}, nil
}

func TestTimeoutsInALimitingDependencyDoNotOpenTheBreaker(t *testing.T) {
	openings := func(header http.Header) (n uint64) {
		synctest.Test(t, func(t *testing.T) {
			s := newSystem(t)
			client, policy := s.client(&queue{header: header})
			s.send(visit(client, "/"), phase{4, 200})
			s.active.Wait()
			n = policy.Stats().BreakerOpenings
		})
		return n
	}
	assert.Zero(t, openings(http.Header{wire.Cutoff: {"1"}}))
	assert.NotZero(t, openings(http.Header{}), "control")
}
