package testbed

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	_ "modernc.org/sqlite" // the driver that lockSQLite names

	"github.com/headgate-go/headgate/example-ledger/ledger"
	"github.com/headgate-go/headgate/loadtest/internal/engine"
)

// Subcommand is the first argument that makes loadtest act as the ledger or a service beside it.
const Subcommand = "ledger"

// Main is the program when its first argument is [Subcommand]. It takes the
// address fd:N to mean a socket that [Ledger.Start] has passed on.
func Main(args []string) int {
	if len(args) == 5 && args[0] == "checkout" {
		fmt.Fprintln(os.Stderr, serveCheckout(args[1], args[2], engine.Protocol(args[3]), args[4] == "true"))
		return 1
	}
	return ledger.MainOn(func(network, addr string) (net.Listener, error) {
		var fd uintptr
		if _, err := fmt.Sscanf(addr, "fd:%d", &fd); err != nil {
			return net.Listen(network, addr)
		}
		socket := os.NewFile(fd, addr)
		defer socket.Close()
		return net.FileListener(socket)
	}, args)
}

// self returns the command that runs Main, with one CPU's worth of threads.
func (b *Bed) self(args ...string) *exec.Cmd {
	path, err := os.Executable()
	cmd := exec.Command(path, append([]string{Subcommand}, args...)...)
	cmd.Err = cmp.Or(err, cmd.Err)
	// The user's own ledger settings must not point this one at real books.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "LEDGER_") })
	cmd.Env = append(cmd.Env, "GOMAXPROCS=1", "LEDGER_DB="+b.db, "LEDGER_TOKEN="+b.token)
	return cmd
}

// Ledger is a ledger in a process of its own. It trusts loopback callers.
type Ledger struct {
	*Process
	// Addresses stay the same when it is started again.
	ledger.Addresses

	bed     *Bed
	flags   []string
	sockets []*os.File
}

// StartLedger starts a ledger with further flags, and opens the accounts.
func (b *Bed) StartLedger(ctx context.Context, flags ...string) (*Ledger, error) {
	l := &Ledger{bed: b, flags: flags}
	b.closers = append(b.closers, l.Close)
	if err := l.Start(ctx); err != nil {
		return nil, err
	}
	b.ledgers = append(b.ledgers, l)
	return l, b.openAccounts(ctx, l.HTTP)
}

// Start starts the process, also after Kill or Close, and waits until it is ready.
// Kill leaves the listening sockets open, as socket activation does, so callers
// wait for the new process. On a closed port they would use up their retries at once.
func (l *Ledger) Start(ctx context.Context) error {
	if l.sockets == nil {
		if err := errors.Join(l.listen(&l.HTTP), l.listen(&l.GRPC), l.listen(&l.Admin)); err != nil {
			return err
		}
	}
	cmd := l.bed.self(append([]string{
		"-http", "fd:3", "-grpc", "fd:4", "-admin", "fd:5", "-grace", "0", "-trusted-proxy", "127.0.0.1", "-work", strconv.Itoa(l.bed.Work),
	}, l.flags...)...)
	// The ledger's one line of output says that it is ready. A probe could not
	// tell: in a storm it would wait behind the callers.
	var announced tail
	cmd.ExtraFiles, cmd.Stdout = l.sockets, &announced
	p, err := l.bed.Start("the ledger", cmd)
	if err != nil {
		return err
	}
	l.Process = p
	return p.Await(ctx, startLimit, func(context.Context) error {
		if announced.quote() == "" {
			return errors.New("it has not announced its addresses")
		}
		return nil
	})
}

func (l *Ledger) listen(addr *string) error {
	listener, err := net.Listen("tcp", cmp.Or(*addr, "127.0.0.1:0"))
	if err != nil {
		return err
	}
	defer listener.Close()
	socket, err := listener.(*net.TCPListener).File()
	*addr, l.sockets = listener.Addr().String(), append(l.sockets, socket)
	return err
}

// Target returns the address for a protocol.
func (l *Ledger) Target(protocol engine.Protocol) string {
	if protocol == engine.GRPC {
		return l.GRPC
	}
	return l.HTTP
}

// AddRefusals adds what the process has refused since its start to counts, by reason.
func (l *Ledger) AddRefusals(ctx context.Context, counts map[string]int64) error {
	var status struct {
		Refusals []struct {
			Reason  string
			Refused map[string]int64
		}
	}
	if err := l.bed.callerOf(l.Admin).get(context.WithoutCancel(ctx), "/status?format=json", &status); err != nil {
		return fmt.Errorf("ask the ledger for its refusals: %w", err)
	}
	for _, r := range status.Refusals {
		for _, n := range r.Refused {
			counts[r.Reason] += n
		}
	}
	maps.DeleteFunc(counts, func(_ string, n int64) bool { return n == 0 })
	return nil
}

// Close kills the process and closes its ports. A second call does nothing.
func (l *Ledger) Close() {
	if l.Process != nil {
		l.Kill()
	}
	for _, socket := range l.sockets {
		socket.Close()
	}
	l.sockets = nil
}

// Rounds returns the [Bed.Work] that takes d on this machine.
func Rounds(d time.Duration) int {
	const rounds = 2000
	best := time.Hour
	var sum [sha256.Size]byte
	for range 50 {
		start := time.Now()
		for range rounds {
			sum = sha256.Sum256(sum[:])
		}
		best = min(best, time.Since(start))
	}
	return int(rounds * d / max(best, 1))
}

// Dependency starts what the ledger needs for "database", "redis" or "tax". It
// returns the way to stall it, and the ledger's flags for it.
func (b *Bed) Dependency(ctx context.Context, name string) (stall func() (resume func() error, err error), flags []string, err error) {
	addr := FreeAddr()
	cmd, flag := b.self("taxrate", "-http", addr), "-tax=http://"+addr
	switch host, port, _ := net.SplitHostPort(addr); name {
	case "database":
		return b.lockSQLite, nil, nil
	case "redis":
		cmd, flag = exec.Command(program("redis-server"), "--bind", host, "--port", port, "--save", "", "--dir", b.dir), "-redis="+addr
	}
	p, err := b.serve(ctx, "the "+name+" service", cmd, Listening(addr))
	return p.Pause, []string{flag}, err
}

// lockSQLite takes the write lock of the books, as a migration or a backup
// might. Reads go on; writes wait until unlock is called.
func (b *Bed) lockSQLite() (unlock func() error, err error) {
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(b.db)+"?mode=rw&_txlock=immediate&_pragma=busy_timeout(1)")
	if err != nil {
		return nil, err
	}
	// SQLite's own wait backs off, and would seldom find a busy ledger between commits.
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); {
		var tx *sql.Tx
		if tx, err = db.Begin(); err == nil {
			return func() error { return errors.Join(tx.Rollback(), db.Close()) }, nil
		}
	}
	return nil, fmt.Errorf("take the database's write lock: %w", errors.Join(err, db.Close()))
}
