//go:build unix

package netpoll

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// Parker blocks a goroutine until the runtime has next polled the network. It
// waits on a pipe that it has itself made readable, which only a poll can
// notice; runtime.Gosched would force no poll.
type Parker struct {
	reader, writer *os.File
	conn           syscall.RawConn
	writeFD        int
	turn           func(fd uintptr) bool
	written        bool
	buffer         [8]byte
}

// NewParker returns a Parker, which holds two file descriptors until Close.
func NewParker() (*Parker, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("opening a pipe to wait for the network poll: %w", err)
	}
	p := &Parker{reader: reader, writer: writer, writeFD: int(writer.Fd())}
	p.turn = p.writeThenRead
	if p.conn, err = reader.SyscallConn(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Park blocks until the next poll. One goroutine at a time may call it.
func (p *Parker) Park() {
	p.written = false
	_ = p.conn.Read(p.turn) // it fails only after Close, and then need not park
}

func (p *Parker) writeThenRead(fd uintptr) (done bool) {
	if !p.written {
		p.written = true
		_, err := syscall.Write(p.writeFD, p.buffer[:1])
		return err != nil
	}
	_, _ = syscall.Read(int(fd), p.buffer[:]) // a byte left behind goes with the next read
	return true
}

// Close releases the pipe. No goroutine may be in Park.
func (p *Parker) Close() error { return errors.Join(p.reader.Close(), p.writer.Close()) }
