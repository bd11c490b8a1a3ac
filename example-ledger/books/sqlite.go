package books

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"runtime"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

func openSQLite(path string) (dialect, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return dialect{}, err
	}
	name := fmt.Sprintf("file:%s?_pragma=busy_timeout(%d)&", url.PathEscape(path), timeout.Milliseconds())
	// FULL syncs the log at each commit; macOS only reaches the disk with fullfsync.
	writer, err := sql.Open("sqlite", name+"_txlock=immediate&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=fullfsync(1)&_pragma=cache_size(-65536)")
	if err != nil {
		return dialect{}, err
	}
	reader, err := sql.Open("sqlite", name+"mode=rw&_pragma=query_only(1)")
	if err != nil {
		return dialect{}, errors.Join(err, writer.Close())
	}
	writer.SetMaxOpenConns(1)
	readers := 2 + runtime.GOMAXPROCS(0)
	reader.SetMaxOpenConns(readers)
	reader.SetMaxIdleConns(readers)
	return dialect{
		name:   "SQLite file " + path,
		reader: reader,
		writer: writer,
		words:  strings.NewReplacer("{int64}", "INTEGER", "{options}", "STRICT, WITHOUT ROWID", "{in list}", "IN (SELECT value FROM json_each($1))"),
		list: func(items []string) any {
			text, _ := json.Marshal(items) // strings always marshal
			return string(text)
		},
		exclusive: "SELECT 1", // every transaction of the writer is exclusive
		commit: func(ctx context.Context, _ []string, statements []statement) error {
			return commitSQLite(ctx, writer, statements)
		},
	}, nil
}

func commitSQLite(ctx context.Context, db *sql.DB, statements []statement) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return sqliteError(err)
	}
	defer tx.Rollback() //nolint:errcheck // the error that led here is the one to report
	prepared := map[string]*sql.Stmt{}
	for _, s := range statements {
		if prepared[s.sql] == nil {
			if prepared[s.sql], err = tx.Prepare(s.sql); err != nil {
				return sqliteError(err)
			}
		}
		if _, err := prepared[s.sql].Exec(s.args...); err != nil {
			return sqliteError(err)
		}
	}
	// A log that could not grow holds no commit record. After any other
	// failure, such as that of the sync, it may.
	err = sqliteError(tx.Commit())
	if err == nil || errors.Is(err, ErrDiskFull) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
}

func sqliteError(err error) error {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		switch e.Code() & 0xff {
		case sqlite3.SQLITE_FULL:
			return fmt.Errorf("%w: %w", ErrDiskFull, err)
		case sqlite3.SQLITE_CONSTRAINT:
			return fmt.Errorf("%w: %w", errConflict, err)
		}
	}
	return err
}
