package ledger

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/headgate-go/headgate/example-ledger/books"
)

// maxToken bounds the hashing that a request can cause before it is admitted.
const maxToken = 512

// tokens are what the process knows without asking the database: those that were
// valid when it started, and those that may use /settings.
type tokens struct{ atStart, admin []books.TokenHash }

// installTokens makes the configured tokens the only valid ones. With none it
// keeps those that are stored, or else generates the first.
func installTokens(ctx context.Context, c config, store *books.Store) (tokens, error) {
	if slices.ContainsFunc(append(c.tokens, c.adminToken), func(token string) bool { return len(token) > maxToken }) {
		return tokens{}, fmt.Errorf("a token may have %d bytes at most", maxToken)
	}
	if slices.Contains(c.tokens, c.adminToken) {
		return tokens{}, errors.New("LEDGER_ADMIN_TOKEN must differ from every LEDGER_TOKEN, or any caller could turn protection off")
	}
	var generated string
	valid, err := store.UpdateTokens(ctx, func(stored []books.TokenHash) (wanted []books.TokenHash) {
		for _, token := range c.tokens {
			wanted = append(wanted, books.HashToken(token))
		}
		switch {
		case len(wanted) > 0:
			return wanted
		case len(stored) > 0:
			return stored
		}
		generated = rand.Text()
		return []books.TokenHash{books.HashToken(generated)}
	})
	if err != nil {
		return tokens{}, fmt.Errorf("storing the token: %w", err)
	}
	if generated != "" {
		c.log.Warn("generated a bearer token; it is shown only this once", "LEDGER_TOKEN", generated)
	}
	t := tokens{atStart: valid}
	if c.adminToken != "" {
		t.admin = []books.TokenHash{books.HashToken(c.adminToken)}
	}
	return t, nil
}

// bearer returns the hash of the token in an Authorization header, or "".
// Comparing hashes, not tokens, leaks nothing through timing.
func bearer(authorization string) books.TokenHash {
	scheme, token, _ := strings.Cut(authorization, " ")
	if token = strings.TrimSpace(token); token == "" || len(token) > maxToken || !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return books.HashToken(token)
}

// known is a check from memory, quick enough to make before admission.
// It is not enough to authenticate a request.
func (t tokens) known(authorization string) bool {
	return slices.Contains(t.atStart, bearer(authorization))
}

func (t tokens) isAdmin(authorization string) bool {
	return slices.Contains(t.admin, bearer(authorization))
}
