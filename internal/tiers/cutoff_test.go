//go:build !race

package tiers

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

func withheld(p *outbound.Policy) float64 {
	return float64(p.Stats().Failures[outbound.ReasonThrottled])
}

func TestTheCutoffIsSteadyAndThenLifts(t *testing.T) {
	for _, load := range []float64{3, 12} {
		synctest.Test(t, func(t *testing.T) {
			s := newSystem(t)
			backend := s.backend(slots)
			client, policy := s.client(backend)
			calls := s.send(visit(client, "/work"), phase{2, capacity / 2}, phase{10, load * capacity}, phase{5, 0.7 * capacity})
			var sent []float64
			for second := 5; second < 12; second++ {
				s.until(second)
				before := backend.arrived.Load()
				s.until(second + 1)
				sent = append(sent, float64(backend.arrived.Load()-before)/capacity)
			}
			slices.Sort(sent)
			assert.Greater(t, sent[0], 0.85, "the load sent in the quietest second")
			assert.Less(t, sent[len(sent)/2], 1.5, "in a usual one")
			assert.Less(t, sent[len(sent)-1], 2.8, "in that of a probe")
			assert.Greater(t, policy.Stats().Throttled[priority.Normal.Index()], 0.0)
			s.active.Wait()
			assert.Greater(t, slices.Min(calls.won[4:12]), 0.85*capacity)
			t.Logf("at %v times the capacity, successes by second: %v of %v", load, calls.won, calls.sent)
			assert.Greater(t, calls.success(13), 0.995)
			assert.False(t, backend.ctrl.Stats().Groups[0].LIFO)
		})
	}
}

func TestOneBadReplicaDoesNotCutOffTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSystem(t)
		bad := s.backend(1)
		client, policy := s.client(balancer{bad, s.backend(slots), s.backend(slots)})
		calls := s.send(visit(client, "/work"), phase{2, 60}, phase{10, capacity})
		s.active.Wait()
		assert.Greater(t, bad.cutoff.Load(), int64(1), "the bad one asks for calls to be held back")
		assert.Zero(t, withheld(policy))
		assert.Greater(t, calls.success(4), 0.7)
	})
}

type hosts map[string]http.RoundTripper

func (h hosts) RoundTrip(r *http.Request) (*http.Response, error) { return h[r.URL.Host].RoundTrip(r) }

func TestACutoffCoversOneHostRouteAndPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, mux := newSystem(t), http.NewServeMux()
		mux.Handle("/dear/{id}", pool(slots))
		mux.HandleFunc("/cheap", func(http.ResponseWriter, *http.Request) { time.Sleep(time.Millisecond) })
		client, policy := s.client(hosts{"service": s.serve(httpmw.Config{Trusted: trustAll}, mux), "other": s.backend(slots)})
		dear := func(ctx context.Context) bool { return get(ctx, client, "/dear/"+strconv.Itoa(rand.Int())) }
		shed := s.send(dear, phase{2, capacity / 2}, phase{8, 4 * capacity})
		spared := map[string]*flow{
			"route": s.send(visit(client, "/cheap"), phase{10, 20}),
			"priority": s.send(func(ctx context.Context) bool {
				return dear(priority.NewContext(ctx, priority.High))
			}, phase{10, 20}),
			"host": s.send(func(ctx context.Context) bool {
				resp, err := client.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodGet, "http://other/dear/1", nil))
				return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
			}, phase{10, 20}),
		}
		s.active.Wait()
		assert.Greater(t, withheld(policy), sum(shed.sent)/2)
		for other, calls := range spared {
			assert.InDelta(t, 1, calls.success(4), 0, "another %s", other)
		}
	})
}

func TestAQuietCallerGetsItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSystem(t)
		backend := s.backend(2)
		busyClient, _ := s.client(backend)
		quietClient, _ := s.client(backend)
		busy := s.send(visit(busyClient, "/work"), phase{2, 40}, phase{120, 160})
		quiet := s.send(visit(quietClient, "/work"), phase{122, 2})
		s.active.Wait()
		assert.InDelta(t, busy.success(4), quiet.success(4), 0.15)
	})
}

func TestAHeavyTenantDoesNotCutOffALightOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSystem(t)
		tenant := func(r *http.Request) string { return r.URL.RawQuery }
		client, policy := s.client(s.serve(httpmw.Config{Trusted: trustAll, Tenant: tenant}, pool(slots)))
		heavy := s.send(visit(client, "/work?heavy"), phase{2, capacity / 2}, phase{8, 2.2 * capacity})
		light := s.send(visit(client, "/work?light"), phase{10, 5})
		s.active.Wait()
		assert.Zero(t, withheld(policy))
		assert.Less(t, heavy.success(4), 0.6)
		assert.Greater(t, light.success(4), 0.95)
	})
}

func TestOneCohortThatIsAllTheLoadIsNotCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSystem(t)
		backend := s.backend(slots)
		client, _ := s.client(backend)
		calls := s.send(func(ctx context.Context) bool {
			return get(priority.WithCohort(ctx, 300), client, "/work")
		}, phase{2, capacity / 2}, phase{10, 2 * capacity})
		s.until(12)
		assert.InDelta(t, 2, backend.ctrl.Stats().Load, 0.4)
		s.active.Wait()
		for _, won := range calls.won[4:] {
			assert.Greater(t, won, 0.8*capacity)
		}
	})
}

// A refused worker sends its next call at once, which could keep a cut-off up for good.
func TestWorkersAreServedInFullAfterAnOverload(t *testing.T) {
	for _, workers := range []int{40, 150} {
		synctest.Test(t, func(t *testing.T) {
			s := newSystem(t)
			backend := s.backend(slots)
			client, _ := s.client(backend)
			s.send(visit(backend, "/work"), phase{2, capacity / 2}, phase{4, 3 * capacity})
			var lastFailure atomic.Int64
			for range workers {
				s.active.Go(func() {
					for s.until(4); time.Since(s.start) < 20*time.Second; time.Sleep(5 * time.Millisecond) {
						if !get(t.Context(), client, "/work") {
							lastFailure.Store(int64(time.Since(s.start)))
						}
					}
				})
			}
			s.active.Wait()
			t.Logf("%d workers: the last failure was at %v", workers, time.Duration(lastFailure.Load()))
			assert.Less(t, time.Duration(lastFailure.Load()), 16*time.Second)
		})
	}
}

func TestAUserGetsAConsistentAnswer(t *testing.T) {
	// mixed returns the share of users who got both answers within five seconds.
	mixed := func(user func(*http.Request) string) (share float64) {
		synctest.Test(t, func(t *testing.T) {
			const users = 400
			s := newSystem(t)
			client, _ := s.client(s.backend(slots))
			edge := s.serve(httpmw.Config{User: user}, task{1, 1}.handler(client))
			var mu sync.Mutex
			var served, refused [users]bool
			s.send(func(ctx context.Context) bool {
				id, counts := rand.N(users), time.Since(s.start) > 5*time.Second
				ok := get(ctx, edge, "/?"+strconv.Itoa(id))
				mu.Lock()
				defer mu.Unlock()
				served[id], refused[id] = served[id] || counts && ok, refused[id] || counts && !ok
				return ok
			}, phase{2, capacity / 2}, phase{8, 2 * capacity})
			s.active.Wait()
			for id := range users {
				if served[id] && refused[id] {
					share += 1.0 / users
				}
			}
			t.Logf("%.2f of the users got both answers", share)
		})
		return share
	}
	assert.Less(t, mixed(func(r *http.Request) string { return r.URL.RawQuery }), 0.5)
	assert.Greater(t, mixed(nil), 0.9, "control")
}
