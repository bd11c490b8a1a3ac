package books

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/stdlib"
)

// PostgresConnections is the most connections that a Store opens to PostgreSQL.
const PostgresConnections = postgresReaders + postgresWriters

const postgresReaders, postgresWriters = 6, 2

// sessionSetup runs on each new connection.
//
// Every query has a key. A plan made while a table was tiny would scan it
// instead, and go on doing so as it grew, until the next ANALYZE.
//
// With synchronous_commit off, a crash loses commits that were acknowledged. Any
// other value is kept, and pinned against a reload of the server's settings.
const sessionSetup = `SET enable_seqscan = off; SET jit = off;
	SELECT set_config('synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), false)`

func openPostgres(source string) (dialect, error) {
	config, err := pgx.ParseConfig(source)
	if err != nil {
		return dialect{}, err
	}
	if strings.Contains(config.Host+config.Database, ";") {
		return dialect{}, errNotPostgres // "host=a;password=b", as other drivers write it
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 10*time.Second) // a start has no other limit
	// pgx gives up on a query by closing its connection. Without this delay a
	// storm of callers that hang up would become a storm of reconnections.
	config.BuildContextWatcherHandler = func(c *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: c.Conn(), DeadlineDelay: 100 * time.Millisecond}
	}
	setUp := stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sessionSetup)
		return err
	})
	pool := func(size int) *sql.DB {
		db := stdlib.OpenDB(*config, setUp)
		db.SetMaxOpenConns(size)
		db.SetMaxIdleConns(size)
		return db
	}
	writer := pool(postgresWriters)
	return dialect{
		name:      fmt.Sprintf("PostgreSQL database %s on %s, port %d", cmp.Or(config.Database, config.User), config.Host, config.Port),
		reader:    pool(postgresReaders),
		writer:    writer,
		words:     strings.NewReplacer("{int64}", "BIGINT", "{options}", "", "{in list}", "= ANY($1)"),
		list:      func(items []string) any { return items },
		exclusive: "SELECT pg_advisory_xact_lock(hashtext('example-ledger'))",
		commit: func(ctx context.Context, accounts []string, statements []statement) error {
			return commitPostgres(ctx, writer, accounts, statements)
		},
	}, nil
}

// commitPostgres sends the whole transaction at once. No lock is then held
// while the database waits for us, so a replica that freezes holds up no other.
func commitPostgres(ctx context.Context, db *sql.DB, accounts []string, statements []statement) error {
	var batch pgx.Batch
	// Locking in one order keeps replicas from deadlocking.
	batch.Queue(`SELECT count(*) FROM (SELECT FROM accounts WHERE id = ANY($1) ORDER BY id FOR UPDATE) locked`, accounts)
	for _, s := range statements {
		batch.Queue(s.sql, s.args...)
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(c any) error {
		return postgresError(c.(*stdlib.Conn).Conn().SendBatch(ctx, &batch).Close())
	})
}

func postgresError(err error) error {
	if err == nil {
		return nil
	}
	// Only an ERROR from the server proves a rollback. A timeout, a lost
	// connection or a FATAL may have come after the commit.
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || e.SeverityUnlocalized != "ERROR" {
		return fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	}
	switch e.Code {
	case "53100": // disk_full
		return fmt.Errorf("%w: %w", ErrDiskFull, err)
	case "23505", "23514", "22003", "40001", "40P01": // unique, check, out of range, serialization, deadlock
		return fmt.Errorf("%w: %w", errConflict, err)
	}
	return err
}
