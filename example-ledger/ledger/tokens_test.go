package ledger

import (
	"bytes"
	"crypto/rand"
	"database/sql"
	"log/slog"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/example-ledger/internal/testenv"
)

// accepts reports whether the token gets past authentication.
func (c client) accepts(token string) bool {
	c.t.Helper()
	code := c.as(token).get("/v1/accounts/nobody").code()
	require.Contains(c.t, []string{"unknown_account", "unauthenticated"}, code)
	return code == "unknown_account"
}

func TestTokenIsGeneratedOnceAndStoredAsAHash(t *testing.T) {
	source := testenv.SQLite(t)
	var log bytes.Buffer
	c := testConfig(t, source, "-mode=off")
	c.tokens, c.log = nil, slog.New(slog.NewTextHandler(&log, nil))
	launch(t, c).stop()
	launch(t, c).stop()
	shown := regexp.MustCompile(`LEDGER_TOKEN=(\w{26,})`).FindAllStringSubmatch(log.String(), -1)
	require.Len(t, shown, 1)
	file, err := os.ReadFile(source)
	require.NoError(t, err)
	assert.False(t, bytes.Contains(file, []byte(shown[0][1])))
	assert.True(t, launch(t, c).accepts(shown[0][1]))
}

func TestRotation(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, source string) {
		with := func(tokens string) client {
			c := testConfig(t, source, "-mode=off")
			c.tokens = splitList(tokens)
			return launch(t, c)
		}
		first := with("old")
		assert.False(t, first.accepts("new"))
		second := with(" old, new\r\n")
		assert.True(t, first.accepts("old"))
		assert.True(t, second.accepts("old"))
		with("new")
		assert.False(t, first.accepts("old"))
		assert.False(t, second.accepts("old"))
		assert.True(t, second.accepts("new"))
	})
}

func TestAWordOfAPassphraseIsNoToken(t *testing.T) {
	c := testConfig(t, testenv.SQLite(t), "-mode=off")
	c.tokens = splitList("a long passphrase\r\nanother\n\n")
	l := launch(t, c)
	assert.False(t, l.accepts("a"))
	assert.True(t, l.accepts("a long passphrase"))
	assert.True(t, l.accepts("another"))
}

func TestRedis(t *testing.T) {
	link := testenv.NewLink(t, testenv.Redis(t))
	source, token := testenv.SQLite(t), rand.Text()
	c := testConfig(t, source, "-mode=off", "-redis", link.Addr)
	c.tokens = []string{token, "withdrawn"}
	l := launch(t, c)
	c.tokens = []string{token}
	launch(t, c).stop()
	db, err := sql.Open("sqlite", source)
	require.NoError(t, err)
	defer db.Close()
	rename := func(from, to string) {
		_, err := db.Exec("ALTER TABLE " + from + " RENAME TO " + to)
		require.NoError(t, err)
	}

	// With the table of tokens out of reach, only the cache can say yes.
	require.Eventually(t, func() bool {
		l.as(token).get("/v1/accounts/nobody")
		rename("tokens", "hidden")
		defer rename("hidden", "tokens")
		assert.Equal(t, "unavailable", l.as("withdrawn").get("/v1/accounts/nobody").code(), "an error lets nobody in")
		return l.as(token).get("/v1/accounts/nobody").code() == "unknown_account"
	}, waitLimit, poll)

	assert.False(t, l.accepts("withdrawn"))

	link.Mute.Store(true)
	for l.metric("headgate_outbound_breaker_state", `"redis"`, `"open"`) == 0 {
		require.Less(t, l.metric("headgate_outbound_calls_total"), 500.0, "the breaker stays closed")
		assert.True(t, l.accepts(token))
		assert.False(t, l.accepts("withdrawn"))
	}
	assert.True(t, l.accepts(token))
	assert.False(t, l.accepts("withdrawn"))
}

func TestTheBearerTokenNeverChangesSettings(t *testing.T) {
	c := testConfig(t, testenv.SQLite(t))
	c.adminToken = ""
	l := launch(t, c)
	for _, caller := range []client{l, l.as("")} {
		assert.Equal(t, "unauthenticated", caller.send("PATCH", l.Admin+"/settings", `{"mode":"off"}`).code())
	}
	assert.EqualValues(t, 1, l.metric("headgate_mode", "enforce"))

	c.adminToken = testToken
	assert.ErrorContains(t, run(t.Context(), c, nil), "LEDGER_ADMIN_TOKEN must differ")
}
