//go:build !unix

package netpoll

import "runtime"

// Parker lets the goroutines that are runnable run. Pipes cannot be polled
// here, so it cannot also wait for a poll of the network.
type Parker struct{}

// NewParker returns a Parker.
func NewParker() (*Parker, error) { return new(Parker), nil }

// Park yields the processor.
func (*Parker) Park() { runtime.Gosched() }

// Close does nothing.
func (*Parker) Close() error { return nil }
