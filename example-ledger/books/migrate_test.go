package books

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/example-ledger/internal/testenv"
)

func TestReplicasMigrateAtOnce(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, source string) {
		var tokens [6][]TokenHash
		testenv.Parallel(len(tokens), func(i int) {
			s, err := Open(t.Context(), source)
			if !assert.NoError(t, err) {
				return
			}
			defer s.Close()
			tokens[i], err = s.UpdateTokens(t.Context(), func(stored []TokenHash) []TokenHash {
				if len(stored) == 0 {
					return []TokenHash{HashToken(string(rune('a' + i)))}
				}
				return stored
			})
			assert.NoError(t, err)
		})
		for _, got := range tokens {
			assert.Len(t, got, 1)
			assert.Equal(t, tokens[0], got)
		}
	})
}

func TestMigrations(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, source string) {
		d, err := connect(source)
		require.NoError(t, err)
		defer d.close()
		old, err := os.ReadFile("testdata/version1.sql")
		require.NoError(t, err)
		_, err = d.writer.Exec(d.words.Replace(string(old)))
		require.NoError(t, err)

		err = d.migrate(t.Context(), slices.Concat(migrations, []string{"not SQL"}))
		require.ErrorContains(t, err, "migrating to version")

		s := open(t, source) // would fail if the steps before the bad one had half stuck
		assert.EqualValues(t, 25, balance(t, s, "bob"))
		assert.True(t, pay(t, s, "rent", "ann", "bob", 25).Replayed)
		pay(t, s, "new", "ann", "bob", 1)
		assert.Equal(t, 4, sound(t, source).Entries)

		require.NoError(t, d.migrate(t.Context(), slices.Concat(migrations, []string{"CREATE TABLE future (x TEXT)"})))
		_, err = Open(t.Context(), source)
		assert.ErrorContains(t, err, "use a newer release")
	})
}

func TestSources(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	open(t, "./a=b.db")
	assert.FileExists(t, "a=b.db")
	odd := filepath.Join(dir, "my böoks #1 100%.db")
	open(t, odd)
	assert.FileExists(t, odd)

	notes := filepath.Join(dir, "notes.txt")
	require.NoError(t, os.WriteFile(notes, []byte("not a database, and not to be overwritten"), 0o600))
	for source, want := range map[string]string{
		"":                                       "no database",
		":memory:":                               "not durable",
		"mysql://user:secret@localhost/db":       "unknown kind of database",
		"jdbc:postgresql://db/x?password=secret": "unknown kind of database",
		"Host=db;Password=secret":                "looks like a connection string",
		"host=db;password=secret":                "looks like a connection string",
		"user:secret@db":                         "looks like a connection string",
		"postgres:/user:secret@db":               "looks like a connection string",
		`"postgres://user:secret@db/x"`:          "without quotes",
		"db:5432":                                "looks like a connection string",
		"$DATABASE_URL":                          "looks like a connection string",
		notes:                                    "not a database",
		filepath.Join(dir, "missing", "db"):      "unable to open",
	} {
		_, err := Open(t.Context(), source)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}

	typo := filepath.Join(dir, "typo.db")
	_, err := Audit(t.Context(), typo)
	assert.Error(t, err)
	assert.NoFileExists(t, typo)
}

func TestAConnectionStringIsPostgresWithDurableCommits(t *testing.T) {
	c, err := pgx.ParseConfig(testenv.Postgres(t))
	require.NoError(t, err)
	t.Chdir(t.TempDir())
	// A start-up parameter sets the session's default, as ALTER ROLE does.
	for given, want := range map[string]string{"off": "on", "remote_apply": "remote_apply"} {
		s := open(t, fmt.Sprintf(" user=%s password='%s' host=%s port=%d dbname=%s search_path=%s synchronous_commit=%s",
			c.User, cmp.Or(c.Password, "secret"), c.Host, c.Port, c.Database, c.RuntimeParams["search_path"], given))
		assert.Equal(t, fmt.Sprintf("PostgreSQL database %s on %s, port %d", c.Database, c.Host, c.Port), s.String())
		var got string
		require.NoError(t, s.writer.QueryRow("SHOW synchronous_commit").Scan(&got))
		assert.Equal(t, want, got)
	}
	files, err := os.ReadDir(".")
	require.NoError(t, err)
	assert.Empty(t, files)
}
