package engine

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// dialer opens the connections of all pods.
type dialer struct {
	addresses  []string // those that answered; connections go to each in turn
	unanswered []string
	dialed     atomic.Uint64
	host       string      // the name under which the server is addressed
	tls        *tls.Config // nil without TLS
	short      shortages
}

// shortages counts the connections that this machine could not open.
type shortages struct{ descriptors, ports atomic.Int64 }

// newDialer tries each address of the target once, so that a wrong target is an
// error before the run and no name is looked up during it.
func newDialer(ctx context.Context, plan *Plan, target *url.URL) (*dialer, error) {
	host, port, _ := net.SplitHostPort(HostPort(target))
	ips, err := plan.lookup(ctx, host)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the target: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	failures := make([]error, len(ips))
	var probes sync.WaitGroup
	for i, ip := range ips {
		probes.Go(func() {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(ip, port))
			if failures[i] = err; err == nil {
				time.AfterFunc(2*time.Second, cancel) // a silent address must not hold up the run
				growDescriptorTable(conn.(*net.TCPConn))
				conn.Close()
			}
		})
	}
	probes.Wait()

	d := &dialer{host: cmp.Or(plan.Requests[0].Header.Get("Host"), target.Host)}
	for i, ip := range ips {
		if address := net.JoinHostPort(ip, port); failures[i] == nil {
			d.addresses = append(d.addresses, address)
		} else {
			d.unanswered = append(d.unanswered, address)
		}
	}
	if d.addresses == nil {
		return nil, fmt.Errorf("cannot reach the target: %w", errors.Join(failures...))
	}
	// The requests of a mix share connections, and a connection has one name.
	if slices.ContainsFunc(plan.Requests, func(r Request) bool { return cmp.Or(r.Header.Get("Host"), target.Host) != d.host }) {
		if d.host = target.Host; plan.Protocol == GRPC {
			return nil, errors.New("over gRPC, all requests must have the same Host header")
		}
	}
	if target.Scheme == "https" {
		d.tls = cmp.Or(plan.TLS, new(tls.Config)).Clone()
		d.tls.ServerName = cmp.Or(d.tls.ServerName, (&url.URL{Host: d.host}).Hostname())
	}
	return d, nil
}

func (d *dialer) dial(ctx context.Context) (net.Conn, error) {
	// Keep-alive probes would cost four system calls for each connection. DialTCP
	// would bind first, and the kernel's search for a port is then far slower.
	conn, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", d.addresses[d.dialed.Add(1)%uint64(len(d.addresses))])
	if err != nil {
		switch outcome, _ := shortage(err); outcome {
		case unsentDescriptors:
			d.short.descriptors.Add(1)
		case unsentPorts:
			d.short.ports.Add(1)
		}
		return nil, err
	}
	// Close with a reset. A storm closes thousands of connections a second, and
	// in TIME_WAIT they would use up the 16,384 ports of a Mac in seconds.
	_ = conn.(*net.TCPConn).SetLinger(0) // fails only on a broken connection, which the first write reports
	return conn, nil
}

// shortage reports whether a dial failed for want of a resource on this machine.
func shortage(err error) (Outcome, bool) {
	matches := func(target error) bool { return errors.Is(err, target) }
	switch {
	case slices.ContainsFunc(descriptorErrors, matches):
		return unsentDescriptors, true
	case slices.ContainsFunc(portErrors, matches):
		return unsentPorts, true
	}
	return "", false
}
