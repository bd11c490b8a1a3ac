// Package books keeps double-entry books in SQLite or PostgreSQL.
//
// Amounts are integers in a currency's smallest unit, and no entry is ever
// edited. Any number of processes may share one database. The package knows
// nothing of Headgate, and a Store is safe for concurrent use.
package books

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"
)

// timeout bounds each call on a Store, and each commit.
const timeout = 2 * time.Second

// The errors of a Store, to be matched with [errors.Is]. After any error but
// ErrOutcomeUnknown, the call has moved no money and never will.
var (
	ErrInvalid           = errors.New("invalid request")
	ErrUnknownAccount    = errors.New("unknown account")
	ErrAccountExists     = errors.New("the account exists with other terms")
	ErrCurrencyMismatch  = errors.New("the accounts have different currencies")
	ErrOverflow          = errors.New("the balance would overflow")
	ErrKeyReused         = errors.New("the idempotency key was used for another transfer")
	ErrInsufficientFunds = errors.New("declined: insufficient funds")
	ErrDiskFull          = errors.New("the database's disk is full; nothing was changed")
	ErrOutcomeUnknown    = errors.New("the write may or may not have been made; send the same request again to learn which")
)

// errConflict means that a write broke a constraint and was rolled back.
var errConflict = errors.New("another writer came first")

// A statement is one step of a write.
type statement struct {
	sql  string
	args []any
}

// A dialect is all that differs between the two databases.
type dialect struct {
	name string
	// Writes have a pool of their own, so they never wait behind reads.
	reader, writer *sql.DB
	// words fills the {placeholders} in SQL.
	words *strings.Replacer
	// list is the argument for an {in list}.
	list func([]string) any
	// exclusive, run first in a transaction, keeps out others that run it.
	exclusive string
	// commit makes all the statements durable, or none. They change no account
	// but those named.
	commit func(ctx context.Context, accounts []string, statements []statement) error
}

// Store is an open database.
type Store struct {
	dialect
	queries struct{ account, accounts, authorizations, entries, token *sql.Stmt }

	transfers chan *pending
	closing   chan struct{}
	closed    chan struct{}
}

// Open opens the books at source, and creates or migrates their tables. source
// is a PostgreSQL URL or connection string, or the path of a SQLite file.
func Open(ctx context.Context, source string) (*Store, error) {
	d, err := connect(source)
	if err != nil {
		return nil, err
	}
	s := &Store{dialect: d, transfers: make(chan *pending), closing: make(chan struct{}), closed: make(chan struct{})}
	if err = d.migrate(ctx, migrations); err == nil {
		err = s.prepare(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, d.close())
	}
	go s.write()
	return s, nil
}

// String says which database the store uses, without any password.
func (s *Store) String() string { return s.name }

func (s *Store) prepare(ctx context.Context) (err error) {
	const account = `SELECT id, currency, credit_limit, balance, last_entry FROM accounts WHERE id `
	on := func(db *sql.DB, query string) (stmt *sql.Stmt) {
		if err == nil {
			stmt, err = db.PrepareContext(ctx, s.words.Replace(query))
		}
		return stmt
	}
	s.queries.account = on(s.reader, account+`= $1`)
	s.queries.entries = on(s.reader, `SELECT number, idempotency_key, counterparty, amount, balance, unix_micros
		FROM entries WHERE account = $1 AND number > $2 AND number <= $3 ORDER BY number DESC`)
	s.queries.token = on(s.reader, `SELECT count(*) FROM tokens WHERE sha256 = $1`)
	// A commit reads on the writer, which waits behind no statement and whose
	// SQLite cache is the only one to outlive a write.
	s.queries.accounts = on(s.writer, account+`{in list}`)
	s.queries.authorizations = on(s.writer, `SELECT idempotency_key, payer, payee, amount, approved, unix_micros
		FROM authorizations WHERE idempotency_key {in list}`)
	return err
}

// Close finishes the commit under way and closes the database. Call it once.
func (s *Store) Close() error {
	close(s.closing)
	<-s.closed
	return s.close()
}

func (d dialect) close() error { return errors.Join(d.reader.Close(), d.writer.Close()) }

// eachRow returns a function that takes the results of a query and calls scan
// for each row.
func eachRow(scan func(*sql.Rows) error) func(*sql.Rows, error) error {
	return func(rows *sql.Rows, err error) error {
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := scan(rows); err != nil {
				return err
			}
		}
		return rows.Err()
	}
}
