package serve

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func readSocketState(raw syscall.RawConn) (state SocketState) {
	// Any failure is no news.
	_ = raw.Control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		if err != nil {
			return
		}
		state.Waited = max(time.Duration(info.Last_data_recv)*time.Millisecond-kernelTick, 0)
		state.HungUp = info.State == unix.BPF_TCP_CLOSE_WAIT || info.State == unix.BPF_TCP_CLOSE
	})
	return state
}
