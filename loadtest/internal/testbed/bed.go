// Package testbed runs the processes of a game day: a user's service, or the
// reference ledger with its dependencies, its proxy and its monitoring. It also
// makes the ledger's traffic, and audits the books against what the callers saw.
//
// No process or directory outlives the program, however that ends. The ledger is
// this program run again with the argument [Subcommand], so it is there wherever
// loadtest is installed.
package testbed

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/shirou/gopsutil/v3/cpu"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
)

const (
	startLimit = time.Minute
	// stopGrace is the time from SIGTERM to SIGKILL.
	stopGrace = 5 * time.Second
)

// Bed owns the processes and files of one run. Its ledgers share one set of books.
type Bed struct {
	// Work is the rounds of hashing that a ledger adds to every call; see [Rounds].
	Work int

	dir, db, token string
	servers        []*Process // that should run until Close
	ledgers        []*Ledger
	closers        []func()

	mu    sync.Mutex
	fates map[string]engine.Fate // of the authorizations, by idempotency key
}

// New returns an empty bed. The caller owes a Close.
func New() (b *Bed, err error) {
	if runtime.GOOS == "windows" {
		return nil, errors.New("a game day pauses processes with Unix signals, so it needs Linux, macOS or WSL; the other commands work here")
	}
	b = &Bed{token: rand.Text(), fates: make(map[string]engine.Fate)}
	b.dir, err = b.tempDir()
	b.db = filepath.Join(b.dir, "ledger.db")
	return b, err
}

// Close ends the processes and removes the files, the newest first.
func (b *Bed) Close() {
	for _, close := range slices.Backward(b.closers) {
		close()
	}
	b.closers = nil
}

// Exited returns an error if a server or a ledger has ended.
func (b *Bed) Exited() (err error) {
	for _, p := range b.servers {
		err = cmp.Or(err, p.Exited())
	}
	for _, l := range b.ledgers {
		err = cmp.Or(err, l.Exited())
	}
	return err
}

func (b *Bed) tempDir() (string, error) {
	dir, err := os.MkdirTemp("", "loadtest-")
	if err != nil {
		return "", err
	}
	// The first try can race with a dying process that still writes there.
	remove, err := atExit(`rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }`, dir)
	if err != nil {
		return "", errors.Join(err, os.Remove(dir))
	}
	b.closers = append(b.closers, remove)
	return dir, nil
}

// serve starts a server, and waits until it is ready.
func (b *Bed) serve(ctx context.Context, name string, cmd *exec.Cmd, ready func(context.Context) error) (*Process, error) {
	p, err := b.Start(name, cmd)
	if err != nil {
		return nil, err
	}
	b.servers = append(b.servers, p)
	return p, p.Await(ctx, startLimit, ready)
}

// Listening returns a check for [Process.Await]: whether addr accepts a connection.
func Listening(addr string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// FreeAddr returns a loopback address that nothing listens on. If there is none,
// its port is empty, and the server that is given it never becomes ready.
func FreeAddr() string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "127.0.0.1:"
	}
	defer l.Close()
	return l.Addr().String()
}

// WatchOtherWork returns a function that gives the average number of CPUs that
// other programs and the hypervisor have taken since now, or 0 if the system does
// not tell. Call it when the processes started meanwhile have ended. It leaves out
// system time, since the kernel's network work is not charged to any process.
func WatchOtherWork() func() float64 {
	used := func() float64 {
		times, err := cpu.Times(false)
		if err != nil || len(times) == 0 {
			return 0
		}
		return times[0].User + times[0].Nice + times[0].Steal - ownUserTime().Seconds()
	}
	start, before := time.Now(), used()
	return func() float64 { return max(0, used()-before) / time.Since(start).Seconds() }
}
