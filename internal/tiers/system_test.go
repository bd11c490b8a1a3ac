package tiers

import (
	"context"
	"flag"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
)

const (
	workTime = 25 * time.Millisecond
	slots    = 12
	capacity = float64(slots * time.Second / workTime) // calls a second
	patience = 600 * time.Millisecond
)

var (
	discard = slog.New(slog.DiscardHandler)
	trace   = flag.Bool("states", false, "log the state of each server four times a second")
)

// system is the servers and the traffic of one test.
type system struct {
	*testing.T
	start   time.Time
	servers []*server
	active  sync.WaitGroup
	// without names the headers that the network drops, as a control.
	without []string
}

func newSystem(t *testing.T, without ...string) *system {
	s := &system{T: t, start: time.Now(), without: without}
	if *trace {
		go s.trace()
	}
	return s
}

func (s *system) trace() {
	for {
		select {
		case <-s.Context().Done():
			return
		case <-time.After(time.Second / 4):
		}
		for _, server := range []*server{s.servers[0], s.servers[len(s.servers)-1]} {
			stats := server.ctrl.Stats()
			g := stats.Groups[0]
			s.Logf("%5.2f arrived %5d cut-off %3d %-8s limit %3d in flight %3d queued %3d lifo %-5t load %.1f", time.Since(s.start).Seconds(),
				server.arrived.Load(), server.cutoff.Load(), g.State, g.Limit, g.InFlight, g.Queued, g.LIFO, stats.Load)
		}
	}
}

// server is a handler behind the middleware. As a transport it is the network
// that leads there, which carries only headers and a caller's leaving.
type server struct {
	system  *system
	ctrl    *admission.Controller
	handler http.Handler
	arrived atomic.Int64
	cutoff  atomic.Int64 // the last one above 1 that it sent
}

func trustAll(*http.Request) bool { return true }

func (s *system) serve(config httpmw.Config, handler http.Handler) *server {
	ctrl, err := admission.New(admission.Config{CPUThreshold: 1, Logger: discard})
	require.NoError(s, err)
	s.Cleanup(func() { assert.NoError(s, ctrl.Close()) })
	s.servers = append(s.servers, &server{system: s, ctrl: ctrl, handler: httpmw.New(ctrl, config)(handler)})
	return s.servers[len(s.servers)-1]
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	s.arrived.Add(1)
	ctx, leave := context.WithCancel(context.Background())
	defer leave()
	in, out, answered := r.Clone(ctx), httptest.NewRecorder(), make(chan struct{})
	for _, name := range s.system.without {
		in.Header.Del(name)
	}
	s.system.active.Go(func() {
		time.Sleep(time.Millisecond / 4)
		s.handler.ServeHTTP(out, in)
		close(answered)
	})
	select {
	case <-r.Context().Done():
		return nil, r.Context().Err()
	case <-answered:
	}
	resp := out.Result()
	if cutoff := wire.LowestCohort(resp.Header[wire.Cutoff]); cutoff > 1 {
		s.cutoff.Store(int64(cutoff))
	}
	for _, name := range s.system.without {
		resp.Header.Del(name)
	}
	return resp, nil
}

func pool(size int) http.HandlerFunc {
	taken := make(chan struct{}, size)
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-r.Context().Done():
			w.WriteHeader(http.StatusGatewayTimeout)
		case taken <- struct{}{}:
			time.Sleep(workTime*4/5 + rand.N(workTime*2/5))
			<-taken
		}
	}
}

// client is an Internal caller.
func (s *system) client(to http.RoundTripper) (http.RoundTripper, *outbound.Policy) {
	policy, err := outbound.New(outbound.Config{Internal: true, Logger: discard})
	require.NoError(s, err)
	return httpmw.NewTransport(policy, to), policy
}

func get(ctx context.Context, to http.RoundTripper, path string) bool {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://service"+path, nil)
	resp, err := to.RoundTrip(request)
	if err != nil {
		return false
	}
	resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

// phase is a rate of arrivals that lasts for some seconds.
type phase struct {
	seconds int
	rate    float64
}

// flow counts one source's requests, by the second in which they were sent.
type flow struct {
	mu        sync.Mutex
	sent, won []float64
}

// send starts Poisson arrivals, each of which waits for patience.
func (s *system) send(do func(context.Context) bool, phases ...phase) *flow {
	var rates []float64
	for _, p := range phases {
		rates = append(rates, slices.Repeat([]float64{p.rate}, p.seconds)...)
	}
	f := &flow{sent: make([]float64, len(rates)), won: make([]float64, len(rates))}
	s.active.Go(func() {
		for second, rate := range rates {
			for at := rand.ExpFloat64() / rate; at < 1; at += rand.ExpFloat64() / rate {
				time.Sleep(time.Until(s.start.Add(time.Duration((float64(second) + at) * float64(time.Second)))))
				s.active.Go(func() {
					ctx, cancel := context.WithTimeout(context.Background(), patience)
					defer cancel()
					won := do(ctx)
					f.mu.Lock()
					defer f.mu.Unlock()
					if f.sent[second]++; won {
						f.won[second]++
					}
				})
			}
		}
	})
	return f
}

// visit is one call.
func visit(to http.RoundTripper, path string) func(context.Context) bool {
	return func(ctx context.Context) bool { return get(ctx, to, path) }
}

// until sleeps to the given second of the test.
func (s *system) until(second int) {
	time.Sleep(time.Until(s.start.Add(time.Duration(second) * time.Second)))
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

// goodput is the successes a second, from the given second on.
func (f *flow) goodput(from int) float64 { return sum(f.won[from:]) / float64(len(f.won)-from) }
