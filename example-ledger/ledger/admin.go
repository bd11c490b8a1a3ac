package ledger

import (
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/settings"
)

// adminRoutes are outside Headgate and need no database, so they work when an
// operator needs them most.
func (s *service) adminRoutes(ctrl *admission.Controller, page http.Handler, metrics prometheus.Gatherer) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", http.RedirectHandler("/status", http.StatusFound))
	mux.Handle("GET /status", page)
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	// Not pprof.Cmdline: the command line may hold the database's password.
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)

	mux.Handle("/settings", s.adminOnly(settings.Handler(ctrl)))
	for _, policy := range s.policies {
		mux.Handle("/settings/"+policy.Name(), s.adminOnly(settings.Handler(policy)))
	}
	return mux
}

func (s *service) adminOnly(next http.Handler) http.Handler {
	return s.handle(func(w http.ResponseWriter, r *http.Request) error {
		if !s.tokens.isAdmin(r.Header.Get("Authorization")) {
			return errUnauthenticated
		}
		next.ServeHTTP(w, r)
		return nil
	})
}
