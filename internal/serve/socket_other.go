//go:build !linux

package serve

import "syscall"

func readSocketState(syscall.RawConn) SocketState { return SocketState{} }
