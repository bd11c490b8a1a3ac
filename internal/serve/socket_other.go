//go:build !linux

package httpmw

import "syscall"

func readSocketState(syscall.RawConn) socketState { return socketState{} }
