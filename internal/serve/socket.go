package serve

import (
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// kernelTick is the coarsest step in which a kernel counts a socket's times.
const kernelTick = 10 * time.Millisecond

// Socket is a connection that the kernel can be asked about.
type Socket struct {
	conn   *net.TCPConn
	opened time.Time
	// freshUntil, counted from opened, is a tick after the kernel last had no
	// news. No wait worth knowing can build up before then, so a busy connection
	// is spared most system calls.
	freshUntil atomic.Int64
	once       sync.Once       // keeps system calls out of the accept loop
	raw        syscall.RawConn // nil if the socket cannot be believed
}

// SocketState is what the kernel knows of a request. The zero value is no news.
type SocketState struct {
	// Waited is the time since data last arrived on the connection. The request
	// arrived no later than that, so it is at least this old, whatever else the
	// connection has carried before it or beside it.
	Waited time.Duration
	// HungUp is set if the caller has closed its side, which net/http too takes
	// for a cancellation once it notices.
	HungUp bool
}

// NewSocket returns the TCP socket under conn, or nil if there is none.
func NewSocket(conn net.Conn) *Socket {
	for {
		switch c := conn.(type) {
		case *net.TCPConn:
			return &Socket{conn: c, opened: time.Now()}
		case interface{ NetConn() net.Conn }:
			conn = c.NetConn()
		default:
			return nil
		}
	}
}

// State asks the kernel, on Linux. A nil Socket has no news.
func (s *Socket) State() SocketState {
	if s == nil {
		return SocketState{}
	}
	now := time.Since(s.opened)
	if now < time.Duration(s.freshUntil.Load()) {
		return SocketState{}
	}
	s.once.Do(func() {
		// Multipath TCP reports on its first subflow, which may have been idle
		// for long while requests arrive on another.
		if multipath, err := s.conn.MultipathTCP(); err == nil && !multipath {
			s.raw, _ = s.conn.SyscallConn()
		}
	})
	if s.raw == nil {
		return SocketState{}
	}
	state := readSocketState(s.raw)
	if state == (SocketState{}) {
		s.freshUntil.Store(int64(now + kernelTick))
	}
	return state
}
