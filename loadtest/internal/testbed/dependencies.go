package testbed

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os/exec"
	"time"

	_ "modernc.org/sqlite" // the driver that lockSQLite names
)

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
