package ledger

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/example-ledger/internal/testenv"
	"github.com/headgate-go/headgate/example-ledger/ledgerpb"
	"github.com/headgate-go/headgate/example-ledger/taxrate"
)

func (c client) admitted(level string) int {
	return int(c.metric("headgate_admitted_total", `"`+level+`"`))
}

func TestPriorityComesFromRouteAndToken(t *testing.T) {
	l := start(t, testenv.SQLite(t))
	for _, c := range []client{l, l.as("wrong")} {
		payHTTP(c, "k", penny)
		payGRPC(c, "k", penny)
		c.get("/v1/accounts/ann")
		_, _ = c.rpc().GetAccount(c.ctx(), &ledgerpb.GetAccountRequest{Id: "ann"})
		c.get("/v1/accounts/ann/statement")
		_, _ = c.rpc().GetStatement(c.ctx(), &ledgerpb.GetStatementRequest{Id: "ann"})
		c.get("/healthz")
	}
	assert.Equal(t, 2, l.admitted("critical"))
	assert.Equal(t, 2+2, l.admitted("normal"), "with the two accounts opened")
	assert.Equal(t, 2, l.admitted("low"))
	assert.EqualValues(t, 6, l.metric("ledger_unknown_tokens_total"))
}

func TestOnlyAProxyWithATokenRaisesPriority(t *testing.T) {
	for proxies, want := range map[string]int{"": 0, "10.0.0.0/8": 0, "10.0.0.0/8, 127.0.0.1": 2} {
		l := start(t, testenv.SQLite(t), "-trusted-proxy", proxies)
		for _, c := range []client{l, l.as("wrong")} {
			c.get("/v1/accounts/ann", "X-Request-Priority", "critical")
			_, _ = c.rpc().GetAccount(c.ctx("x-request-priority", "critical"), &ledgerpb.GetAccountRequest{Id: "ann"})
		}
		assert.Equal(t, want, l.admitted("critical"), proxies)
	}
}

func TestBareLedgerHasNoGuard(t *testing.T) {
	l := start(t, testenv.SQLite(t), "-protect=false")
	assert.Equal(t, "ok", payHTTP(l, "k", penny, "X-Request-Timeout-Ms", "0"))
	assert.Zero(t, l.metric("headgate_requests_total"))
}

// occupy fills the ledger's only slot until release is called.
func occupy(t *testing.T, l client, source string) (release func()) {
	l.set(`{"max_concurrency":1,"max_queue":4}`)
	resume := stallWrites(t, source)
	var holder sync.WaitGroup
	holder.Go(func() { payHTTP(l, "holder", penny) })
	l.await(1, "headgate_in_flight")
	return func() {
		resume()
		holder.Wait()
	}
}

func TestShedRequestKeepsItsKey(t *testing.T) {
	eachProtocol(t, func(t *testing.T, pay payer) {
		source := testenv.SQLite(t)
		l := start(t, source)
		release := occupy(t, l, source)
		l.set(`{"max_wait":"1ms"}`)
		assert.Equal(t, "queue_timeout", pay(l, "k", penny))
		l.set(`{"max_wait":"1m"}`)
		release()
		other := penny
		other.Amount++
		assert.Equal(t, "ok", pay(l, "k", other))
	})
}

func TestAdminPort(t *testing.T) {
	c := testConfig(t, testenv.SQLite(t))
	c.adminToken = "operator"
	l := launch(t, c)
	for _, path := range []string{"/", "/status", "/status?format=json", "/metrics", "/debug/pprof/heap"} {
		assert.Equal(t, "ok", l.as("").send("GET", l.Admin+path, "").code(), path)
		assert.Equal(t, http.StatusNotFound, l.get(path).status, "not on the public port")
	}
	assert.Equal(t, http.StatusNotFound, l.send("GET", l.Admin+"/debug/pprof/cmdline", "").status)

	operator := l.as("operator")
	for _, caller := range []client{l, l.as("")} {
		assert.Equal(t, "unauthenticated", caller.send("PATCH", l.Admin+"/settings", `{"mode":"off"}`).code())
	}
	assert.Equal(t, "unauthenticated", operator.get("/v1/accounts/ann").code())
	assert.Equal(t, "expired", payHTTP(l, "k", penny, "X-Request-Timeout-Ms", "0"))

	operator.set(`{"max_queue":7,"max_wait":"50ms"}`)
	operator.set(`{"mode":"Observe","cpu_threshold":0.9}`)
	for _, bad := range []string{`{"mode":"off","cpu_threshold":90}`, `{"mode":"loud"}`, `{"max_wait":"soon"}`, `{"max_queue":-1}`, `{"queue":1}`} {
		assert.Equal(t, "invalid_request", operator.send("PATCH", l.Admin+"/settings", bad).code(), bad)
	}
	assert.Subset(t, operator.settings(), map[string]any{
		"mode": "observe", "cpu_threshold": 0.9, "max_concurrency": 0.0, "max_queue": 7.0, "max_wait": "50ms",
	})
	assert.Equal(t, "unknown_account", payHTTP(l, "k", penny, "X-Request-Timeout-Ms", "0"), "observing refuses nothing")
}

func (c client) settings() (values map[string]any) {
	require.NoError(c.t, json.Unmarshal([]byte(c.as(testAdminToken).send("GET", c.Admin+"/settings", "").body), &values))
	return values
}

func TestSettingsComeFromTheEnvironmentAndThenTheFlags(t *testing.T) {
	t.Setenv("LEDGER_ADMISSION_MODE", "observe")
	t.Setenv("LEDGER_ADMISSION_MAX_WAIT", "50 ms")
	source := testenv.SQLite(t)
	assert.Subset(t, launch(t, testConfig(t, source)).settings(), map[string]any{"mode": "observe", "max_wait": "50ms"})
	assert.Equal(t, "enforce", launch(t, testConfig(t, source, "-mode=enforce")).settings()["mode"])
}

func TestAPolicyCanBeChangedOnTheAdminPort(t *testing.T) {
	taxService := httptest.NewServer(taxrate.Handler(0))
	defer taxService.Close()
	l := start(t, testenv.SQLite(t), "-tax", taxService.URL)
	assert.Equal(t, "unauthenticated", l.send("PATCH", l.Admin+"/settings/tax", `{"observe":true}`).code())
	assert.Contains(t, l.as(testAdminToken).send("PATCH", l.Admin+"/settings/tax", `{"observe":true}`).body, `"attempt_timeout":"100ms"`)
	assert.EqualValues(t, 1, l.metric("headgate_outbound_observing"))
}
