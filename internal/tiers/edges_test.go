//go:build !race

package tiers

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"

	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/priority"
)

// backend is a trusting server whose handlers share a pool of the given size.
func (s *system) backend(size int) *server {
	return s.serve(httpmw.Config{Trusted: trustAll}, pool(size))
}

// balancer sends each call to one of its transports, unseen by the caller.
type balancer []http.RoundTripper

func (b balancer) RoundTrip(r *http.Request) (*http.Response, error) {
	return b[rand.N(len(b))].RoundTrip(r)
}

// task makes so many rounds of calls, each round side by side, and needs them all.
type task struct{ rounds, width int }

func (k task) calls() float64 { return float64(k.rounds * k.width) }

func (k task) handler(to http.RoundTripper) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var failed atomic.Bool
		for range k.rounds {
			var round sync.WaitGroup
			for range k.width {
				round.Go(func() {
					if !get(r.Context(), to, "/work") {
						failed.Store(true)
					}
				})
			}
			if round.Wait(); failed.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
		}
	}
}

// fleet is n replicas that trust nobody, and run the task against the backend.
func (s *system) fleet(n int, k task, backend http.RoundTripper) (edges balancer) {
	for range n {
		client, _ := s.client(backend)
		edges = append(edges, s.serve(httpmw.Config{}, k.handler(client)))
	}
	return edges
}

// at is a request from outside, with its priority set as outer middleware would.
func at(level priority.Level, edges balancer) func(context.Context) bool {
	return func(ctx context.Context) bool {
		ctx, out := priority.NewContext(ctx, level), httptest.NewRecorder()
		edges[rand.N(len(edges))].(*server).handler.ServeHTTP(out, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
		return out.Code == http.StatusOK && ctx.Err() == nil
	}
}

// success is the share that succeeded, from the given second on.
func (f *flow) success(from int) float64 { return sum(f.won[from:]) / sum(f.sent[from:]) }
