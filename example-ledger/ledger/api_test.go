package ledger

import (
	"database/sql"
	"encoding/json"
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/headgate-go/headgate/example-ledger/books"
	"github.com/headgate-go/headgate/example-ledger/internal/testenv"
	"github.com/headgate-go/headgate/example-ledger/ledgerpb"
)

func TestBothProtocolsShareTheBooks(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, source string) {
		l := start(t, source)
		_, err := l.rpc().CreateAccount(l.ctx(), &ledgerpb.CreateAccountRequest{Id: "bob", Currency: "usd", CreditLimit: 50})
		require.NoError(t, err)
		assert.JSONEq(t, `{"id":"bob","currency":"USD","credit_limit":50,"balance":0}`, l.get("/v1/accounts/bob").body)

		const body = `{"from":"bob","to":"ann","amount":30}`
		first := l.send("POST", l.HTTP+"/v1/authorizations", body, "Idempotency-Key", "rent")
		again := l.send("POST", l.HTTP+"/v1/authorizations", body, "Idempotency-Key", `"rent"`)
		assert.Equal(t, http.StatusCreated, first.status)
		assert.Equal(t, first.body, again.body)
		assert.Empty(t, first.header.Get("Idempotent-Replayed"))
		assert.Equal(t, "true", again.header.Get("Idempotent-Replayed"))
		replay, err := l.rpc().Authorize(l.ctx("idempotency-key", "rent"), &ledgerpb.AuthorizeRequest{From: "bob", To: "ann", Amount: 30})
		require.NoError(t, err)
		assert.True(t, replay.Replayed)
		require.Equal(t, "ok", payGRPC(l, "gift", penny))

		account, err := l.rpc().GetAccount(l.ctx(), &ledgerpb.GetAccountRequest{Id: "ann"})
		require.NoError(t, err)
		assert.EqualValues(t, 31, account.Balance)
		var page statement
		require.NoError(t, json.Unmarshal([]byte(l.get("/v1/accounts/ann/statement?page_size=1").body), &page))
		require.Len(t, page.Entries, 1)
		assert.Equal(t, "gift", page.Entries[0].Key)
		assert.Equal(t, tax{Status: "unavailable", Reason: "not_configured"}, page.Tax)
		rest, err := l.rpc().GetStatement(l.ctx(), &ledgerpb.GetStatementRequest{Id: "ann", PageToken: page.NextToken})
		require.NoError(t, err)
		require.Len(t, rest.Entries, 1)
		assert.Equal(t, "bob", rest.Entries[0].Counterparty)
		assert.Equal(t, replay.Time.AsTime(), rest.Entries[0].Time.AsTime())
		assert.Empty(t, rest.NextPageToken)
	})
}

func TestErrorsHaveTheSameCodeOnBothProtocols(t *testing.T) {
	eachProtocol(t, func(t *testing.T, pay payer) {
		source := testenv.SQLite(t)
		l := start(t, source)
		l.send("POST", l.HTTP+"/v1/accounts", `{"id":"eve","currency":"EUR"}`)
		require.Equal(t, "ok", pay(l, "used", penny))
		for code, transfer := range map[string]books.Transfer{
			"unknown_account":    {From: "bank", To: "nobody", Amount: 1},
			"currency_mismatch":  {From: "bank", To: "eve", Amount: 1},
			"overflow":           {From: "bank", To: "ann", Amount: math.MaxInt64},
			"insufficient_funds": {From: "ann", To: "bank", Amount: 2},
			"invalid_request":    {From: "bank", To: "ann", Amount: -1},
		} {
			assert.Equal(t, code, pay(l, code, transfer))
		}
		assert.Equal(t, "key_reused", pay(l, "used", books.Transfer{From: "bank", To: "ann", Amount: 2}))
		assert.Equal(t, "invalid_request", pay(l, "", penny))
		assert.Equal(t, "invalid_request", pay(l, strings.Repeat("k", 256), penny))
		assert.Regexp(t, "too_large|larger than max", pay(l, "big", books.Transfer{From: strings.Repeat("a", maxBody)}))
		assert.Equal(t, map[string]int{"used": 1}, approved(t, source))
	})
}

func TestBodies(t *testing.T) {
	source := testenv.SQLite(t)
	l := start(t, source)
	const start, good = `{"from":"bank","to":"ann","amount":`, `{"from":"bank","to":"ann","amount":1}`
	for body, want := range map[string]string{
		"":                                  "the text is empty",
		"[]":                                "line 1, column 1: want one JSON object, not an array",
		"null":                              "want one JSON object, not null",
		"{}":                                "from must be",
		start:                               "ends before the JSON object is closed",
		start + "1,}":                       "line 1, column 37: JSON allows no trailing comma",
		`{“from”:“bank”}`:                   "line 1, column 2: JSON needs straight double quotes",
		good + good:                         "more follows",
		start + `1250,"amount":99}`:         `\"amount\" is given twice`,
		start + `1250,"Amount":99}`:         `\"Amount\" is given twice`,
		start + `1,"amont":2}`:              `unknown field \"amont\"; the fields are amount, from, to`,
		start + `10.00}`:                    "such as 1250, not 10.00",
		start + `"1"}`:                      `such as 1250, not the string \"1\"`,
		start + `9223372036854775808}`:      "amount must be a whole number",
		`{"from":7}`:                        "from must be a string, not 7",
		good + strings.Repeat(" ", maxBody): "larger than 4096 bytes",

		"\ufeff" + good + "\r\n\r\n":              `"amount":1`,
		`{"From":" bank","TO":"ann ","Amount":1}`: `"amount":1`,
	} {
		assert.Contains(t, l.send("POST", l.HTTP+"/v1/authorizations", body, "Idempotency-Key", "k").body, want)
	}
	assert.Equal(t, map[string]int{"k": 1}, approved(t, source))
	assert.Equal(t, "invalid_request", l.get("/v1/accounts/ann/statement?page_size=ten").code())
	assert.Equal(t, "invalid_request", payGRPC(l, "one", penny, "idempotency-key", "another"))
	assert.Equal(t, "invalid_request", payHTTP(l, "one", penny, "Idempotency-Key", "another"))
}

func TestOnlyProbesNeedNoToken(t *testing.T) {
	for _, protect := range []string{"-protect=true", "-protect=false"} {
		l := start(t, testenv.SQLite(t), protect)
		for _, outsider := range []client{l.as(""), l.as("wrong"), l.as(string(books.HashToken(testToken)))} {
			for _, route := range []string{routeCreateAccount, routeAuthorize, routeAccount, routeStatement, "GET /v1/nowhere"} {
				method, path, _ := strings.Cut(route, " ")
				r := outsider.send(method, l.HTTP+path, "")
				assert.Equal(t, http.StatusUnauthorized, r.status, route)
				assert.Equal(t, "Bearer", r.header.Get("WWW-Authenticate"))
			}
			assert.Equal(t, "unauthenticated", payGRPC(outsider, "k", penny))
			_, err := services(outsider)
			assert.Equal(t, codes.Unauthenticated, status.Code(err))

			assert.Equal(t, "ok", outsider.get("/healthz").code())
			assert.Equal(t, "ok", outsider.get("/readyz").code())
			health, err := grpc_health_v1.NewHealthClient(l.conn).Check(outsider.ctx(), &grpc_health_v1.HealthCheckRequest{})
			require.NoError(t, err)
			assert.Equal(t, grpc_health_v1.HealthCheckResponse_SERVING, health.Status)
		}
		assert.Equal(t, http.StatusNotFound, l.get("/v1/nowhere").status)
		assert.Equal(t, http.StatusMethodNotAllowed, l.get("/v1/authorizations").status)
		assert.Equal(t, "ok", l.get("/v1/accounts/ann", "Authorization", "bearer  "+testToken).code())
		list, err := services(l)
		require.NoError(t, err)
		assert.Contains(t, list, "ledger.v1.Ledger")
	}
}

func services(c client) (string, error) {
	stream, err := grpc_reflection_v1.NewServerReflectionClient(c.conn).ServerReflectionInfo(c.ctx())
	if err != nil {
		return "", err
	}
	// If the send fails, Recv tells why.
	_ = stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}})
	_ = stream.CloseSend()
	answer, err := stream.Recv()
	return answer.String(), err
}

// stallWrites holds SQLite's write lock until resume is called.
func stallWrites(t *testing.T, source string) (resume func()) {
	db, err := sql.Open("sqlite", source+"?_txlock=immediate&_busy_timeout=10000")
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	tx, err := db.Begin()
	require.NoError(t, err)
	return func() { assert.NoError(t, tx.Rollback()) }
}

func TestTimeoutDuringCommitIsReportedAsUnknown(t *testing.T) {
	source := testenv.SQLite(t)
	l := start(t, source)
	resume := stallWrites(t, source)
	r := l.send("POST", l.HTTP+"/v1/authorizations", `{"from":"bank","to":"ann","amount":1}`, "Idempotency-Key", "k", "X-Request-Timeout-Ms", "400")
	assert.Equal(t, "outcome_unknown", r.code())
	assert.Equal(t, http.StatusGatewayTimeout, r.status)
	assert.Empty(t, r.header.Get("X-Admission-Refused"))
	assert.Equal(t, "ok", l.get("/v1/accounts/ann").code(), "reads go on")

	resume()
	assert.Equal(t, "ok", payHTTP(l, "k", penny))
	assert.Equal(t, map[string]int{"k": 1}, approved(t, source))
}
