package books

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	urlScheme = regexp.MustCompile(`^([A-Za-z][\w+.:-]*)://`)
	// keywords matches PostgreSQL's "host=… dbname=…" form.
	keywords = regexp.MustCompile(`(?s)^([a-z_]+\s*=.*\s)?(host|dbname|service)\s*=`)
)

// connect opens the database that source names. Its errors never quote source,
// which may hold a password.
func connect(source string) (dialect, error) {
	source = strings.TrimSpace(source)
	if match := urlScheme.FindStringSubmatch(source); match != nil {
		scheme := strings.ToLower(match[1])
		if scheme != "postgres" && scheme != "postgresql" {
			return dialect{}, fmt.Errorf("unknown kind of database %.20q: give a postgres:// URL or the path of a SQLite file", scheme)
		}
		return openPostgres(scheme + source[len(scheme):])
	}
	plainPath := filepath.IsAbs(source) || strings.HasPrefix(source, ".")
	switch {
	case source == "":
		return dialect{}, errors.New("no database is named")
	case source == ":memory:":
		return dialect{}, errors.New("books in memory are not durable: give the path of a file")
	case keywords.MatchString(source):
		return openPostgres(source)
	case !plainPath && strings.ContainsAny(source, `=:@$"'`):
		// A mistyped connection string must not become a file that takes payments.
		return dialect{}, errNotPostgres
	}
	return openSQLite(source)
}

var errNotPostgres = errors.New("this looks like a connection string, but not one of PostgreSQL's: " +
	"give a postgres:// URL or host=… dbname=…, without quotes, or start a SQLite file's name with ./")
