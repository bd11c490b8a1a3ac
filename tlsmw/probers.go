package tlsmw

import (
	"net/netip"
	"sync"
	"time"
)

const (
	// maxProbers and probeInterval bound the handshakes that bypass admission to
	// 64 a second, whoever holds the places.
	maxProbers    = 32
	probeInterval = 500 * time.Millisecond
	// probeBurst lets liveness, readiness and start-up probes come together.
	probeBurst = 4
	// forgetAfter is longer than the period of any usual probe.
	forgetAfter = 75 * time.Second
)

// proberTable remembers the addresses that behave like health checkers: they
// keep connecting, and slowly. An address loses its place when it hurries or
// stays away, so on a busy server too the places end up with the checkers.
type proberTable struct {
	mu      sync.Mutex
	probers [maxProbers]prober
}

type prober struct {
	address netip.Addr
	// paidUntil advances by probeInterval with each handshake, as in a leaky bucket.
	paidUntil time.Time
}

// passes reports whether a handshake bypasses admission. While the server is
// calm none does, and an unknown address may take a free place.
func (t *proberTable) passes(address netip.Addr, now time.Time, calm bool) bool {
	if !address.IsValid() {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var free *prober
	for i := range t.probers {
		switch p := &t.probers[i]; {
		case !p.address.IsValid() || now.Sub(p.paidUntil) > forgetAfter:
			free = p
		case p.address != address:
		case p.paidUntil.Sub(now) >= probeBurst*probeInterval:
			*p = prober{}
			return false
		default:
			p.paidUntil = now.Add(max(p.paidUntil.Sub(now), 0) + probeInterval)
			return !calm
		}
	}
	if calm && free != nil {
		*free = prober{address, now.Add(probeInterval)}
	}
	return false
}
