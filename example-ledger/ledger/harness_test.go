package ledger

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/headgate-go/headgate/example-ledger/books"
	"github.com/headgate-go/headgate/example-ledger/ledgerpb"
)

const (
	testToken      = "correct-horse"
	testAdminToken = "operator"
	waitLimit      = 30 * time.Second
	poll           = 5 * time.Millisecond
)

var anyPorts = []string{"-http=127.0.0.1:0", "-grpc=127.0.0.1:0", "-admin=127.0.0.1:0", "-grace=0"}

// A client talks to one ledger, with one token.
type client struct {
	Addresses
	t     testing.TB
	token string
	http  *http.Client
	conn  *grpc.ClientConn
	stop  func() // drains the ledger and waits for it
}

func testConfig(t testing.TB, source string, args ...string) config {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	c := newConfig(flags)
	require.NoError(t, flags.Parse(slices.Concat(anyPorts, []string{"-db", source}, args)))
	c.open, c.tokens, c.adminToken, c.log = net.Listen, []string{testToken}, testAdminToken, slog.New(slog.DiscardHandler)
	return *c
}

// launch runs a ledger in this process until the test ends.
func launch(t testing.TB, c config) client {
	ctx, cancel := context.WithCancel(context.Background())
	ready, done := make(chan Addresses, 1), make(chan error, 1)
	go func() { done <- run(ctx, c, func(a Addresses) { ready <- a }) }()
	select {
	case err := <-done:
		cancel()
		require.FailNow(t, "the ledger did not start", "%v", err)
		return client{}
	case addresses := <-ready:
		stop := sync.OnceFunc(func() {
			cancel()
			assert.NoError(t, <-done)
		})
		t.Cleanup(stop)
		l := dial(t, addresses)
		l.stop = stop
		return l
	}
}

// start launches a ledger with the accounts "bank" and "ann".
func start(t testing.TB, source string, args ...string) client {
	return launch(t, testConfig(t, source, args...)).prepare()
}

func dial(t testing.TB, a Addresses) client {
	conn, err := grpc.NewClient(a.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	transport := &http.Transport{MaxIdleConnsPerHost: 256}
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		conn.Close()
	})
	return client{Addresses: a, t: t, token: testToken, http: &http.Client{Transport: transport}, conn: conn}
}

// prepare opens the accounts, and keeps a busy test machine from passing for an
// overloaded ledger.
func (c client) prepare() client {
	c.set(`{"cpu_threshold":1,"max_wait":"1m"}`)
	for _, body := range []string{`{"id":"bank","currency":"USD","credit_limit":9223372036854775807}`, `{"id":"ann","currency":"USD"}`} {
		r := c.send("POST", c.HTTP+"/v1/accounts", body)
		require.Equal(c.t, "ok", r.code(), r.body)
	}
	return c
}

func (c client) as(token string) client {
	c.token = token
	return c
}

func (c client) set(settings string) {
	r := c.as(testAdminToken).send("PATCH", c.Admin+"/settings", settings)
	require.Equal(c.t, http.StatusOK, r.status, r.body)
}

type response struct {
	status int // 0 if there was no answer
	header http.Header
	body   string
}

func (c client) send(method, url, body string, headers ...string) response {
	req, err := http.NewRequest(method, "http://"+url, strings.NewReader(body))
	require.NoError(c.t, err)
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	for pair := range slices.Chunk(headers, 2) {
		if pair[0] == "Authorization" {
			req.Header.Del(pair[0])
		}
		req.Header.Add(pair[0], pair[1])
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return response{body: err.Error()}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return response{body: err.Error()}
	}
	return response{resp.StatusCode, resp.Header, string(text)}
}

func (c client) get(path string, headers ...string) response {
	return c.send("GET", c.HTTP+path, "", headers...)
}

// code is "ok", the ledger's code for an error, or Headgate's reason for a refusal.
func (r response) code() string {
	if r.status/100 == 2 {
		return "ok"
	}
	var p struct{ Code, Reason string }
	if err := json.Unmarshal([]byte(r.body), &p); err != nil {
		return r.body
	}
	return p.Code + p.Reason
}

func grpcCode(err error) string {
	if err == nil {
		return "ok"
	}
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.Reason
		}
	}
	return err.Error()
}

func (c client) rpc() ledgerpb.LedgerClient { return ledgerpb.NewLedgerClient(c.conn) }

func (c client) ctx(headers ...string) context.Context {
	if c.token != "" {
		headers = append(slices.Clip(headers), "authorization", "Bearer "+c.token)
	}
	return metadata.AppendToOutgoingContext(c.t.Context(), headers...)
}

// A payer makes an authorization on one protocol, and returns its code.
type payer func(c client, key string, t books.Transfer, headers ...string) string

func payHTTP(c client, key string, t books.Transfer, headers ...string) string {
	body := fmt.Sprintf(`{"from":%q,"to":%q,"amount":%d}`, t.From, t.To, t.Amount)
	return c.send("POST", c.HTTP+"/v1/authorizations", body, append([]string{"Idempotency-Key", key}, headers...)...).code()
}

func payGRPC(c client, key string, t books.Transfer, headers ...string) string {
	_, err := c.rpc().Authorize(c.ctx(headers...), &ledgerpb.AuthorizeRequest{IdempotencyKey: key, From: t.From, To: t.To, Amount: t.Amount})
	return grpcCode(err)
}

var (
	payers = []payer{payHTTP, payGRPC}
	penny  = books.Transfer{From: "bank", To: "ann", Amount: 1}
)

func eachProtocol(t *testing.T, test func(*testing.T, payer)) {
	for i, name := range []string{"http", "grpc"} {
		t.Run(name, func(t *testing.T) { test(t, payers[i]) })
	}
}

// metric adds up the series whose lines contain all the parts.
func (c client) metric(parts ...string) (sum float64) {
	for line := range strings.Lines(c.send("GET", c.Admin+"/metrics", "").body) {
		if line[0] != '#' && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			sum += value
		}
	}
	return sum
}

// approved audits the books and returns how often each key moved money.
func approved(t testing.TB, source string) map[string]int {
	report, err := books.Audit(t.Context(), source)
	require.NoError(t, err)
	require.Empty(t, report.Faults)
	return report.Approved
}

// await waits until a metric has the given value.
func (c client) await(want float64, parts ...string) {
	require.Eventually(c.t, func() bool { return c.metric(parts...) == want }, waitLimit, poll, "%v", parts)
}
