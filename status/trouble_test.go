package status

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/shed"
)

// An incident says how a shop's checkout and its bank behave.
type incident struct {
	config     admission.Config
	bank       func(context.Context) error
	failingNth int // every nth checkout ends in a 500
}

func sleepFor(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(d):
			return nil
		}
	}
}

// slowsDown returns a bank that takes 700 ms from its 100th call on.
func slowsDown() func(context.Context) error {
	var calls atomic.Int64
	return func(ctx context.Context) error {
		if calls.Add(1) < 100 {
			return sleepFor(5 * time.Millisecond)(ctx)
		}
		return sleepFor(700 * time.Millisecond)(ctx)
	}
}

// run sends 20 checkouts and 100 other requests a second through the middleware,
// and returns the page after 15 s.
func (in incident) run(t *testing.T) report {
	quiet := slog.New(slog.DiscardHandler)
	in.config.Logger = quiet
	ctrl, err := admission.New(in.config)
	require.NoError(t, err)
	defer ctrl.Close()
	bank, err := outbound.New(outbound.Config{Name: "bank", Logger: quiet})
	require.NoError(t, err)
	page := New(ctrl, nil, bank)
	defer page.Close()

	mux := http.NewServeMux()
	mux.HandleFunc("GET /items", func(http.ResponseWriter, *http.Request) { time.Sleep(time.Millisecond) })
	mux.HandleFunc("POST /checkout", func(w http.ResponseWriter, r *http.Request) {
		_, err := outbound.Do(r.Context(), bank, outbound.Write, func(ctx context.Context) (int, error) { return 0, in.bank(ctx) })
		if err != nil || r.URL.RawQuery == "fail=true" {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	handler := httpmw.New(ctrl, httpmw.Config{})(mux)
	var requests sync.WaitGroup
	defer requests.Wait()
	for i := range 300 {
		fail := in.failingNth > 0 && i%in.failingNth == 0
		requests.Go(func() { serve(handler, http.MethodPost, fmt.Sprint("/checkout?fail=", fail), "") })
		for range 5 {
			requests.Go(func() { serve(handler, http.MethodGet, "/items", "") })
			time.Sleep(10 * time.Millisecond)
		}
	}
	return fetchReport(t, page, "&last=0")
}

func TestTheFirstSentenceNamesTheCause(t *testing.T) {
	healthy := sleepFor(5 * time.Millisecond)
	for want, in := range map[string]incident{
		`^Admitting everything`:                               {bank: healthy},
		`^Admitting everything, because`:                      {bank: healthy, failingNth: 150},
		`^Route "POST /checkout" is failing: 100%`:            {bank: healthy, failingNth: 1},
		`^Dependency "bank" .* circuit breaker has opened`:    {bank: func(context.Context) error { return assert.AnError }},
		`^Route "POST /checkout" is slow.* dependency "bank"`: {bank: slowsDown()},
		`^Dependency "bank" is down or too slow`:              {bank: sleepFor(time.Hour)},
		`^Refusing .* calls waiting for dependency "bank"`:    {bank: sleepFor(time.Second), config: admission.Config{MaxConcurrency: 8, MaxWait: 10 * time.Millisecond}},
		`^Dependency "bank" is down or too slow, so its circ`: {bank: sleepFor(time.Hour), config: admission.Config{Mode: admission.Observe}},
	} {
		synctest.Test(t, func(t *testing.T) {
			got := in.run(t)
			assert.Regexp(t, want, got.Findings[0])
			assert.Equal(t, want[:4] != "^Adm", got.Trouble, got.Summary)
			require.Len(t, got.Dependencies, 1)
			assert.Positive(t, got.Dependencies[0].Calls)
		})
	}
}

// after returns the report of a controller whose statistics went from zero to s in 10 s.
func after(s admission.Stats) report { return afterLatencies(s, nil) }

func afterLatencies(s admission.Stats, normal normalLatencies) report {
	before := &snapshot{at: time.Now()}
	now := &snapshot{at: before.at.Add(10 * time.Second), Stats: s}
	w := newWindow(before, now, normal)
	return newReport(&s, &w, diagnose(&s, 0, newSample(before, now), &w))
}

func TestAQuietRouteThatFailsIsNamedAndListed(t *testing.T) {
	var s admission.Stats
	for i := range 30 {
		s.Routes = append(s.Routes, admission.RouteStats{Name: fmt.Sprint(i), Finished: outcomes{admission.Succeeded: 10_000}})
	}
	s.Routes = append(s.Routes, admission.RouteStats{Name: "POST /pay", Finished: outcomes{admission.Succeeded: 3, admission.Failed: 97}})
	s.Admitted[0], s.Finished[0] = 300_100, outcomes{admission.Succeeded: 300_003, admission.Failed: 97}
	got := after(s)
	assert.Equal(t, `Route "POST /pay" is failing: 97% of its admitted requests ended in a server error in the last 10 s (under 1% over all routes).`, got.Findings[0])
	require.Len(t, got.Routes, maxRouteRows+1)
	assert.Equal(t, route{Name: "POST /pay", Requests: 10, FailedShare: 0.97}, got.Routes[maxRouteRows])

	s.Finished[0][admission.Failed] = 1
	assert.False(t, after(s).Trouble, "one sampled failure was taken for many")
}

func TestAFloodAndAHangAreNamed(t *testing.T) {
	flood := admission.Stats{Pacing: true, Routes: []admission.RouteStats{
		{Name: "GET /a", Busy: time.Second, Finished: outcomes{100}},
		{Name: "GET /search", Busy: 3 * time.Second, Finished: outcomes{100}, Refused: 800},
	}}
	flood.Admitted[0], flood.Finished[0], flood.Refused[0][admission.QueueTimeout] = 200, outcomes{195, admission.Abandoned: 5}, 800
	assert.Regexp(t, `^Refusing 80% .* CPU has a backlog.* Route "GET /search" has 90% of the requests and 75% of the handlers' time`, after(flood).Summary)

	flood.Routes[0].Busy = time.Minute // it waits for the CPU that the flood uses
	assert.Contains(t, after(flood).Summary, `Route "GET /search" has 90% of the requests`)

	hang := admission.Stats{InFlight: 397}
	hang.Admitted[0], hang.Finished[0] = 400, outcomes{3}
	assert.Equal(t, "Requests are piling up: 400 were admitted and 3 finished in the last 10 s.", after(hang).Findings[0])
}

func TestACostlyRouteWithFewRequestsIsNamed(t *testing.T) {
	s := admission.Stats{Pacing: true, Routes: []admission.RouteStats{
		{Name: "GET /item", Busy: 15 * time.Second, Finished: outcomes{900}, Refused: 100},
		{Name: "GET /report", Busy: 4 * time.Second, Finished: outcomes{200}, Refused: 300},
	}}
	s.Admitted[0], s.Finished[0], s.Refused[0][admission.QueueTimeout] = 1100, outcomes{1100}, 400
	assert.Contains(t, after(s).Summary, `Route "GET /report" is refused most: 60% of its requests, against 10% of the others.`)

	s.Routes[0].Finished, s.Routes[0].Refused = outcomes{400}, 290
	assert.NotContains(t, after(s).Summary, "Route", "both are refused about as often")
}

// firstSentence is like after, for a controller with a dependency.
func firstSentence(s admission.Stats, stock outbound.Stats) string {
	before := &snapshot{at: time.Now(), dependencies: make([]dependencySnapshot, 1)}
	now := &snapshot{at: before.at.Add(10 * time.Second), Stats: s, dependencies: []dependencySnapshot{{"stock", stock}}}
	w := newWindow(before, now, nil)
	return diagnose(&s, 0, newSample(before, now), &w)[0].text
}

func TestADependencyThatCallersGiveUpOnIsNamedFirst(t *testing.T) {
	s := admission.Stats{InFlight: 100}
	s.Admitted[0], s.Finished[0] = 1100, outcomes{admission.Succeeded: 700, admission.Abandoned: 300}
	stock := outbound.Stats{Calls: 1100, InFlight: 100}
	assert.NotContains(t, firstSentence(s, stock), "stock", "its calls are in flight, but none was cut short")

	stock.Failures[outbound.ReasonCanceled] = 300
	assert.Regexp(t, `^Requests are failing: 30% .* mostly while waiting for dependency "stock"`, firstSentence(s, stock))

	stock.Failures[outbound.ReasonRefused] = 50
	assert.Regexp(t, `^Dependency "stock" is overloaded`, firstSentence(s, stock))
}

func TestAFailingDependencyComesBeforeTheRefusalsThatItCauses(t *testing.T) {
	s := admission.Stats{InFlight: 8, Groups: []admission.GroupStats{{Limit: 8, InFlight: 8}}}
	s.Admitted[0], s.Refused[0][admission.QueueTimeout] = 200, 300
	stock := outbound.Stats{Calls: 200}
	stock.Failures[outbound.ReasonTimeout] = 60
	assert.Regexp(t, `^Refusing 60%`, firstSentence(s, stock), "the slots are taken by other work")
	stock.InFlight = 7
	assert.Regexp(t, `^Dependency "stock" is timing out`, firstSentence(s, stock))
}

func TestASlowRouteIsReportedUntilThatIsNormal(t *testing.T) {
	s := admission.Stats{Routes: []admission.RouteStats{{Name: "GET /a", Finished: outcomes{9}, Busy: 200 * time.Millisecond, Latency: 12 * time.Millisecond}}}
	normal := normalLatencies{}.updated(s.Routes)
	s.Routes[0].Latency = time.Second
	assert.False(t, afterLatencies(s, normal).Trouble, "a brief stall")
	s.Routes[0].Busy = 9 * time.Second
	assert.Equal(t, `Route "GET /a" is slow: it takes 1000 ms, against 12 ms normally.`, afterLatencies(s, normal).Findings[0])
	for _, slow := range []bool{true, false} {
		for range keepSamples {
			normal = normal.updated(s.Routes)
		}
		assert.Equal(t, slow, afterLatencies(s, normal).Trouble)
	}
}

func TestAnOverloadIsBlamedOnItsBottleneckWhateverTheReason(t *testing.T) {
	for _, reason := range []admission.Reason{admission.QueueTimeout, admission.Expired, admission.Doomed, admission.Canceled} {
		s := admission.Stats{Overloaded: true, Groups: []admission.GroupStats{{Limit: 5, InFlight: 4, Queued: 15, LIFO: true}}}
		s.Admitted[0], s.Refused[0][reason] = 50, 50
		assert.Regexp(t, "^Refusing 50% .* the adaptive limit of 5", after(s).Findings[0])
		s.Pacing, s.CPU = true, shed.Reading{Use: 0.99}
		assert.Regexp(t, "^Refusing 50% .* the CPU is short .99%", after(s).Findings[0])
	}
}

func TestEveryReasonHasAMeaning(t *testing.T) {
	assert.NotContains(t, meanings, "")
}
