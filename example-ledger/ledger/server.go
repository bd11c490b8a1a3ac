// Package ledger is the reference ledger's server, and the example of how to
// adopt Headgate. Read it in this order:
//
//   - server.go: one controller for HTTP, gRPC and TLS, its metrics, and shutdown.
//   - guard.go: which request gets which priority, and which proxies are trusted.
//   - cache.go and tax.go: a policy and a fallback for each dependency.
//   - admin.go: the status page, and changing settings while running.
//
// The other files are an ordinary service. docs/ledger.md is its manual.
package ledger

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/metrics"
	"github.com/headgate-go/headgate/settings"
	"github.com/headgate-go/headgate/status"
	"github.com/headgate-go/headgate/tlsmw"
)

const (
	maxHeaders   = 16 << 10
	readTimeout  = 10 * time.Second
	writeTimeout = 30 * time.Second
	idleTimeout  = 2 * time.Minute
	drainTimeout = 10 * time.Second
)

// run serves until ctx ends, and then drains. It calls ready once it listens.
func run(ctx context.Context, c config, ready func(Addresses)) error {
	plainTLS, err := loadTLS(c)
	if err != nil {
		return err
	}
	var httpPort, grpcPort, adminPort net.Listener
	for _, port := range []struct {
		flag, addr string
		listener   *net.Listener
	}{{"-http", c.listen.HTTP, &httpPort}, {"-grpc", c.listen.GRPC, &grpcPort}, {"-admin", c.listen.Admin, &adminPort}} {
		listener, err := c.open("tcp", port.addr)
		if err != nil {
			return fmt.Errorf("%s: %w", port.flag, err)
		}
		defer listener.Close()
		*port.listener = listener
	}

	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	s, err := newService(ctx, c, registry)
	if err != nil {
		return err
	}
	defer s.close()

	// One controller guards both protocols, because they share one CPU.
	ctrl, err := newController(c)
	if err != nil {
		return err
	}
	defer ctrl.Close()
	if err := metrics.Register(registry, ctrl); err != nil {
		return err
	}
	page := status.New(ctrl, s.policies...)
	page.Name = "ledger"
	defer page.Close()

	mux := s.routes(ctrl)
	api := newHTTPServer(s.authenticated(ctrl, mux))
	if c.dropExpired {
		api.Handler = withCallersTimeout(api.Handler)
	}
	var options []grpc.ServerOption
	if c.protect {
		g := guard{tokens: s.tokens, proxies: c.proxies}
		api.Handler = httpmw.New(ctrl, g.httpConfig(mux))(api.Handler)
		api.ConnContext = httpmw.ConnContext
		options = grpcmw.ServerOptions(ctrl, g.grpcConfig())
	}
	apiTLS := plainTLS
	if plainTLS != nil {
		if c.protect {
			// Handshakes cost CPU before any middleware runs. The admin port's
			// are left alone, so that it answers during an overload.
			apiTLS = tlsmw.New(ctrl, plainTLS)
		}
		options = append(options, grpc.Creds(credentials.NewTLS(apiTLS)))
	}
	health := newHealth(ctrl)
	rpc := s.grpcServer(options, health)
	admin := newHTTPServer(s.adminRoutes(ctrl, page, registry))

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return serveHTTP(api, httpPort, apiTLS) })
	group.Go(func() error { return ignoring(grpc.ErrServerStopped, rpc.Serve(grpcPort)) })
	group.Go(func() error { return serveHTTP(admin, adminPort, plainTLS) })
	ready(Addresses{HTTP: httpPort.Addr().String(), GRPC: grpcPort.Addr().String(), Admin: adminPort.Addr().String()})
	<-ctx.Done()

	// Fail readiness, serve through the grace period, finish what is in flight,
	// close the controller. The admin port and the books outlast all that.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.grace+drainTimeout)
	defer cancel()
	health.Shutdown()
	err = ctrl.Shutdown(ctx, c.grace, api.Shutdown, stopGRPC(rpc))
	return errors.Join(err, api.Close(), admin.Close(), group.Wait())
}

// newController takes its settings from the environment, and then from the flags.
func newController(c config) (*admission.Controller, error) {
	config := admission.Config{Logger: c.log}
	if err := settings.FromEnv("LEDGER_ADMISSION", &config); err != nil {
		return nil, err
	}
	if c.mode != nil {
		config.Mode = *c.mode
	}
	if !c.protect {
		config.Mode = admission.Off
	}
	return admission.New(config)
}

// stopGRPC returns a function that stops the server gracefully, or by force when
// its context ends. GracefulStop waits for every handler, even after Stop.
func stopGRPC(server *grpc.Server) func(context.Context) error {
	return func(ctx context.Context) error {
		done := make(chan struct{})
		go func() { server.GracefulStop(); close(done) }()
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			server.Stop()
			return ctx.Err()
		}
	}
}

func newHTTPServer(handler http.Handler) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler: handler, Protocols: &protocols, MaxHeaderBytes: maxHeaders,
		ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
	}
}

func ignoring(expected, err error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
