// Package tlsmw puts a server's TLS handshakes under an admission controller.
//
// A handshake can cost more CPU than a request, and comes before any middleware.
// In a storm of reconnections the handshakes take the whole CPU, finish too late
// for their own callers, and starve the requests on connections that are open
// already. With [New], a handshake waits its turn while the CPU is short, and is
// dropped before any cryptography if its caller has left or it cannot be started
// in time.
//
// A handshake has no known priority, so it counts as a Normal request of the
// route and the group [Name], and its tenant is the caller's IP address. Health
// probes open a new connection each time: an address that connected at a probe's
// slow pace before the storm is never held back.
//
// Everything in the package is safe for concurrent use.
package tlsmw

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/deadline"
	"github.com/headgate-go/headgate/internal/serve"
)

// Name is the route and the group under which handshakes appear in the
// controller's statistics. With a group of their own, they do not wait for a
// database that requests have filled.
const Name = "tls handshake"

const (
	// minPollInterval is how often the socket of a waiting handshake is checked
	// at first. Later checks are an eighth of its wait apart.
	minPollInterval = 25 * time.Millisecond
	// pacingCheckEvery bounds the calls to Controller.Stats.
	pacingCheckEvery = 20 * time.Millisecond
)

// New returns a copy of config whose handshakes ctrl admits, for
// [http.Server.TLSConfig] or gRPC's credentials.NewTLS. Certificates, callbacks,
// client authentication, resumption and ALPN work as they do in config, which may
// be nil. Make any later change, such as SetSessionTicketKeys, to the copy.
//
// A refused handshake closes its connection. net/http does not log it.
func New(ctrl *admission.Controller, config *tls.Config) *tls.Config {
	if ctrl == nil {
		panic("headgate: tlsmw was given a nil *admission.Controller")
	}
	if config = config.Clone(); config == nil {
		config = new(tls.Config)
	}
	g, next := &guard{ctrl: ctrl, created: time.Now()}, config.GetConfigForClient
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		permit, err := g.admit(hello)
		if err != nil {
			if underNetHTTP() {
				panic(http.ErrAbortHandler)
			}
			return nil, err
		}
		// crypto/tls has no hook between its work and its wait for the client,
		// which must hold no slot. On a busy CPU a new goroutine runs just then,
		// so the controller learns what the handshake cost.
		defer func() { go permit.Release(admission.Succeeded) }()
		if next == nil {
			// Not config: servers add their protocols and certificates to a copy.
			return nil, nil //nolint:nilnil // crypto/tls takes it for "no change"
		}
		return next(hello)
	}
	return config
}

type guard struct {
	ctrl    *admission.Controller
	probers proberTable

	created     time.Time
	pacing      atomic.Bool
	pacingUntil atomic.Int64 // counted from created
}

func (g *guard) admit(hello *tls.ClientHelloInfo) (admission.Permit, error) {
	now, address, socket := time.Now(), remoteAddress(hello.Conn), serve.NewSocket(hello.Conn)
	ctx, cancel := context.WithCancel(hello.Context())
	defer cancel()
	if socket.State().HungUp {
		cancel()
	} else if bypass := g.onlyTheCeilingBinds(now); g.probers.passes(address, now, bypass || !g.ctrl.Strained()) || bypass {
		return admission.Permit{}, nil
	}
	request := admission.Request{Route: Name, Group: Name, Deadline: serverDeadline(ctx, now)}
	if address.IsValid() {
		request.Tenant = address.String()
	}
	queued := false
	request.OnQueue = func() {
		queued = true
		go watchForHangUp(ctx, socket, cancel)
	}

	permit, err := g.ctrl.Acquire(ctx, request)
	if refusal, ok := errors.AsType[*admission.Refusal](err); ok && refusal.Reason == admission.Closed {
		return admission.Permit{}, nil // the request's own refusal tells the caller more
	}
	if err == nil && queued && socket.State().HungUp {
		permit.Release(admission.Abandoned)
		return admission.Permit{}, &admission.Refusal{Reason: admission.Canceled}
	}
	return permit, err
}

// onlyTheCeilingBinds reports whether MaxConcurrency is set and the CPU is not
// short. A handshake must not wait for the ceiling then: the request behind it
// may be critical, and refusing the handshake would save nothing that is scarce.
func (g *guard) onlyTheCeilingBinds(now time.Time) bool {
	if g.ctrl.Config().MaxConcurrency == 0 {
		return false
	}
	age, until := now.Sub(g.created), g.pacingUntil.Load()
	if int64(age) >= until && g.pacingUntil.CompareAndSwap(until, int64(age+pacingCheckEvery)) {
		g.pacing.Store(g.ctrl.Stats().Pacing)
	}
	return !g.pacing.Load()
}

// watchForHangUp calls left if the caller closes its socket before ctx ends.
// Nothing reads the socket meanwhile, so the kernel has to be asked.
func watchForHangUp(ctx context.Context, socket *serve.Socket, left func()) {
	for start := time.Now(); socket != nil; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(minPollInterval, time.Since(start)/8)):
		}
		if socket.State().HungUp {
			left()
			return
		}
	}
}

// serverDeadline returns when an http.Server gives up on the handshake, or zero.
func serverDeadline(ctx context.Context, now time.Time) (due time.Time) {
	if server, ok := ctx.Value(http.ServerContextKey).(*http.Server); ok {
		for _, timeout := range [...]time.Duration{server.ReadHeaderTimeout, server.ReadTimeout, server.WriteTimeout} {
			if timeout > 0 {
				due = deadline.Earliest(due, now.Add(timeout))
			}
		}
	}
	return due
}

func remoteAddress(conn net.Conn) netip.Addr {
	if conn != nil {
		if address, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
			return address.AddrPort().Addr().Unmap()
		}
	}
	return netip.Addr{}
}

// underNetHTTP reports whether this is the goroutine on which net/http serves a
// connection. That logs each handshake that returns an error, under a lock, but
// closes the connection quietly on a panic with [http.ErrAbortHandler]. Only the
// stack proves that the panic will be recovered.
func underNetHTTP() bool {
	var callers [12]uintptr
	for _, pc := range callers[:runtime.Callers(2, callers[:])] {
		if runtime.FuncForPC(pc-1).Name() == "net/http.(*conn).serve" {
			return true
		}
	}
	return false
}
