// Service is a whole program for the middle of a system: it is called by your own
// services, and calls another. Copy it, with the function recipes.DependencyFailed.
//
//	go run ./service -stock http://stock:8080 -trusted 10.0.0.0/8
//
// Settings come from the environment, such as ADMISSION_MODE=observe.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/metrics"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/recipes"
	"github.com/headgate-go/headgate/settings"
	"github.com/headgate-go/headgate/status"
)

type options struct {
	stock   string
	trusted netip.Prefix
	grace   time.Duration
}

func main() {
	var o options
	address := flag.String("listen", ":8080", "the `address` for requests")
	adminAddress := flag.String("admin", "localhost:9090", "the `address` for metrics and the status page, which have no authentication")
	flag.StringVar(&o.stock, "stock", "http://localhost:8081", "the `URL` of the stock service")
	flag.TextVar(&o.trusted, "trusted", netip.Prefix{}, "the `network` of your own callers (default none)")
	flag.DurationVar(&o.grace, "grace", 5*time.Second, "how long load balancers take to notice a shutdown")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	public, publicErr := new(net.ListenConfig).Listen(ctx, "tcp", *address)
	admin, adminErr := new(net.ListenConfig).Listen(ctx, "tcp", *adminAddress)
	err := errors.Join(publicErr, adminErr)
	if err == nil {
		err = run(ctx, o, public, admin)
	}
	if err != nil {
		slog.Error("service failed", "error", err)
		os.Exit(1)
	}
}

// run serves until ctx ends or a server fails.
func run(ctx context.Context, o options, public, admin net.Listener) error {
	var config admission.Config
	stockConfig := outbound.Config{Name: "stock", Internal: true}
	if err := errors.Join(settings.FromEnv("ADMISSION", &config), settings.FromEnv("OUTBOUND_STOCK", &stockConfig)); err != nil {
		return err
	}
	stock, err := outbound.New(stockConfig) // one for each dependency
	if err != nil {
		return err
	}
	ctrl, err := admission.New(config) // one for the process
	if err != nil {
		return err
	}
	defer ctrl.Close()

	base := http.DefaultTransport.(*http.Transport).Clone()
	base.MaxIdleConns, base.MaxIdleConnsPerHost = 1000, 1000
	mux := http.NewServeMux()
	mux.Handle("GET /readyz", httpmw.Readiness(ctrl))
	mux.Handle("GET /items/{id}", item(&http.Client{Transport: httpmw.NewTransport(stock, base)}, o.stock))
	server := &http.Server{
		Handler:           httpmw.New(ctrl, httpmw.Config{Trusted: o.trusts})(mux),
		ConnContext:       httpmw.ConnContext,
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       30 * time.Second,
		IdleTimeout:       2 * time.Minute,
	}

	// The admin port has no middleware, so that it answers during an overload.
	registry, page := prometheus.NewRegistry(), status.New(ctrl, stock)
	defer page.Close()
	if err := errors.Join(metrics.Register(registry, ctrl), metrics.RegisterOutbound(registry, stock)); err != nil {
		return err
	}
	adminMux := http.NewServeMux()
	adminMux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	adminMux.Handle("GET /status", page)
	adminServer := &http.Server{Handler: adminMux, ReadHeaderTimeout: 5 * time.Second}
	defer adminServer.Close()

	failed := make(chan error, 2)
	go func() { failed <- server.Serve(public) }()
	go func() { failed <- adminServer.Serve(admin) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), o.grace+20*time.Second)
	defer cancel()
	return errors.Join(err, ctrl.Shutdown(ctx, o.grace, server.Shutdown))
}

// trusts goes by the peer's address, which is right only if no proxy or sidecar
// in that network passes on an outsider's headers.
func (o options) trusts(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && o.trusted.Contains(peer.Addr().Unmap())
}

func item(client *http.Client, stock string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// The request's context carries its priority, its cohort and its deadline.
		request, err := http.NewRequestWithContext(r.Context(), http.MethodGet, stock+"/stock/"+url.PathEscape(r.PathValue("id")), nil)
		if err != nil {
			http.Error(w, "the stock service's URL is invalid", http.StatusInternalServerError)
			return
		}
		resp, err := client.Do(request)
		if err == nil {
			defer resp.Body.Close()
		}
		if err := cmp.Or(err, httpmw.ResponseError(resp)); err != nil {
			recipes.DependencyFailed(w, err)
			return
		}
		w.Header().Set("Content-Type", resp.Header.Get("Content-Type"))
		w.WriteHeader(resp.StatusCode)
		if _, err := io.Copy(w, resp.Body); err != nil {
			panic(http.ErrAbortHandler) // an answer that is cut short must not look whole
		}
	}
}
