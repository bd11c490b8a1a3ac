package status

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/priority"
	"github.com/headgate-go/headgate/shed"
)

func serve(page http.Handler, method, target, accept string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
	r.Header.Set("Accept", accept)
	page.ServeHTTP(w, r)
	return w
}

func fetchReport(t *testing.T, page http.Handler, query string) (r report) {
	t.Helper()
	w := serve(page, http.MethodGet, "/any/where?format=json"+query, "")
	require.Equal(t, http.StatusOK, w.Code)
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &r))
	return r
}

func livePage(t testing.TB) (*admission.Controller, *Page) {
	ctrl, err := admission.New(admission.Config{})
	require.NoError(t, err)
	page := New(ctrl)
	t.Cleanup(func() { require.NoError(t, errors.Join(page.Close(), ctrl.Close())) })
	return ctrl, page
}

func TestHistoryHoldsRatesAndIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctrl, page := livePage(t)
		assert.Empty(t, fetchReport(t, page, "").History)

		permit, err := ctrl.Acquire(t.Context(), admission.Request{Priority: priority.Critical, Retry: true})
		require.NoError(t, err)
		undo := ctrl.RefuseAll(admission.Expired)
		for range 3 {
			_, err := ctrl.Acquire(t.Context(), admission.Request{Priority: priority.Low})
			require.ErrorIs(t, err, admission.ErrRefused)
		}
		undo()
		time.Sleep(1500 * time.Millisecond)

		got := fetchReport(t, page, "")
		require.Len(t, got.History, 1)
		first := got.History[0]
		assert.Equal(t, []float64{4, 1, 1}, []float64{first.Offered, first.Admitted, first.Retries})
		assert.Equal(t, map[string]float64{"expired": 3}, first.Refused)
		assert.Equal(t, 1, first.InFlight)
		assert.EqualValues(t, 1, got.Admitted[priority.Critical])
		assert.EqualValues(t, 3, got.Refusals[admission.Expired].Refused[priority.Low])
		assert.Contains(t, got.Summary, "Refusing 75% of requests (low priority only) because the deadline had already passed")

		permit.Release(admission.Succeeded)
		time.Sleep(10 * time.Minute)
		got = fetchReport(t, page, "")
		require.Len(t, got.History, keepSamples)
		assert.Equal(t, got.History[keepSamples-2:], fetchReport(t, page, "&last=2").History)
		assert.Contains(t, got.Summary, "Idle")

		require.NoError(t, page.Close())
		time.Sleep(time.Minute)
		assert.Equal(t, got.History, fetchReport(t, page, "").History, "sampled after Close")
	})
}

func TestRatesFollowTheRealSpan(t *testing.T) {
	before := snapshot{at: time.Now()}
	now := snapshot{at: before.at.Add(4 * time.Second)}
	now.Admitted[0], now.WouldRefuse[0][admission.CPU] = 100, 40
	now.Waits = admission.Waits{Count: 4, Sum: 10 * time.Millisecond}
	got := newSample(&before, &now)
	assert.Equal(t, []float64{25, 10, 2.5}, []float64{got.Offered, got.WouldRefuse, got.MeanWaitMS})
}

func TestRequestsAreAnsweredByMethodAndFormat(t *testing.T) {
	_, page := livePage(t)
	for _, c := range []struct {
		method, target, accept string
		status                 int
		want                   string
	}{
		{http.MethodGet, "/", "text/html,*/*", http.StatusOK, "<title>Headgate status</title>"},
		{http.MethodGet, "/", "", http.StatusOK, "The MIT License"},
		{http.MethodGet, "/", "application/json", http.StatusOK, `"version":1`},
		{http.MethodGet, "/x?format=JSON&last=0", "", http.StatusOK, `"history":[]`},
		{http.MethodGet, "/?format=xml", "", http.StatusBadRequest, "want html or json"},
		{http.MethodGet, "/?format=json&last=-1", "", http.StatusBadRequest, "want a number"},
		{http.MethodPost, "/?mode=off", "", http.StatusMethodNotAllowed, "read-only"},
	} {
		w := serve(page, c.method, c.target, c.accept)
		assert.Equal(t, c.status, w.Code, c.target)
		assert.Contains(t, w.Body.String(), c.want, c.target)
	}
}

func TestSummary(t *testing.T) {
	type stats = admission.Stats
	refusing := func(level priority.Level, reason admission.Reason) sample {
		before := snapshot{at: time.Now()}
		now := snapshot{at: before.at.Add(time.Second)}
		now.Admitted[0], now.Refused[level.Index()][reason] = 40, 60
		return newSample(&before, &now)
	}
	for want, c := range map[string]struct {
		stats   stats
		ceiling int
		last    sample
	}{
		"Idle: no request has arrived in the last second.":                                                    {},
		"Admitting everything, because there is room now; load over the last few seconds is 40% of capacity.": {stats: stats{Load: 0.4}, last: refusing(priority.Low, admission.Canceled)},
		"Admitting everything, because there is room now; CPU use is 3% of the allowance.":                    {stats: stats{Load: 0.03, InFlight: 5, CPU: shed.Reading{Use: 0.03}}},
		"Admitting everything and measuring nothing, because the mode is off.":                                {stats: stats{Mode: admission.Off}},
		"Shutting down: readiness fails, with 2 in flight, 0 queued and 1 streaming.":                         {stats: stats{Draining: true, InFlight: 2, Streams: 1}},
		"CPU use cannot be read, so the CPU rule refuses nothing.":                                            {stats: stats{CPU: shed.Reading{Err: errors.New("gone")}}},
		"with 5 waiting because the configured ceiling of 2 in flight is reached":                             {stats: stats{InFlight: 2, Queued: 5}, ceiling: 2},
		"(none above normal priority) because the CPU has a backlog, so starts are paced":                     {stats: stats{Pacing: true}, last: refusing(priority.Normal, admission.QueueTimeout)},
		"(low priority only) because CPU use is 95% of the allowance, against a threshold of 80%": {
			stats: stats{CPU: shed.Reading{Use: 0.95}, CPUThreshold: 0.8}, last: refusing(priority.Low, admission.CPU),
		},
		`Refusing 60% of requests (critical ones among them) because group "db" is at its adaptive limit of 8 in flight; load over the last few seconds is 310% of capacity.`: {
			stats: stats{Load: 3.1, Groups: []admission.GroupStats{{Limit: 4, InFlight: 4, Queued: 1}, {Name: "db", Limit: 8, InFlight: 8, Queued: 30}}},
			last:  refusing(priority.Critical, admission.QueueFull),
		},
		`because memory is short (400 of 512 MiB in use, about 360 of them for route "export")`: {
			stats: stats{Memory: shed.MemoryReading{Live: 400 << 20, Allowance: 512 << 20}, MemoryShort: true,
				Routes: []admission.RouteStats{{Name: "ping", Memory: 1 << 20}, {Name: "export", Memory: 360 << 20}}},
			last: refusing(priority.Normal, admission.Memory),
		},
		"because memory is short (127 of 256 MiB in use);": {
			stats: stats{Memory: shed.MemoryReading{Live: 127 << 20, Allowance: 256 << 20}, MemoryShort: true,
				Routes: []admission.RouteStats{{Name: "ping", Memory: 3 << 20}}},
			last: refusing(priority.Normal, admission.Memory),
		},
		"memory is nearly full (95% of the allowance), but requests are not the cause": {
			stats: stats{InFlight: 1, Memory: shed.MemoryReading{Live: 95, Allowance: 100}},
		},
		"nothing is refused or delayed: the server is overloaded, and enforcing would refuse at least 10% of requests": {
			stats: stats{Mode: admission.Observe, Overloaded: true}, last: sample{Offered: 100, WouldRefuse: 10},
		},
	} {
		assert.Contains(t, admissionState(&c.stats, c.ceiling, c.last, &window{}).text, want)
	}
}

func BenchmarkJSON(b *testing.B) {
	_, page := livePage(b)
	for range keepSamples {
		page.record(page.snapshot())
	}
	for _, last := range []string{"3", "300"} {
		b.Run(last, func(b *testing.B) {
			for b.Loop() {
				serve(page, http.MethodGet, "/?format=json&last="+last, "")
			}
		})
	}
}
