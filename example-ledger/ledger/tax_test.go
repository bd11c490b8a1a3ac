package ledger

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/headgate-go/headgate/example-ledger/books"
	"github.com/headgate-go/headgate/example-ledger/internal/testenv"
	"github.com/headgate-go/headgate/example-ledger/ledgerpb"
	"github.com/headgate-go/headgate/example-ledger/taxrate"
)

// withTax starts a ledger whose tax service answers with the last handler set.
func withTax(t *testing.T) (l client, set func(http.HandlerFunc)) {
	var handler atomic.Pointer[http.HandlerFunc]
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*handler.Load())(w, r) }))
	t.Cleanup(service.Close)
	l = start(t, testenv.SQLite(t), "-tax", service.URL)
	require.Equal(t, "ok", payHTTP(l, "k", books.Transfer{From: "bank", To: "ann", Amount: 1000}))
	return l, func(h http.HandlerFunc) { handler.Store(&h) }
}

func (c client) tax(account string, headers ...string) (tax, string) {
	r := c.get("/v1/accounts/"+account+"/statement", headers...)
	var st statement
	assert.NoError(c.t, json.Unmarshal([]byte(r.body), &st))
	assert.Len(c.t, st.Entries, 1, r.body)
	return st.Tax, r.header.Get("X-Degraded")
}

func TestTaxIsCurrentStaleOrUnavailable(t *testing.T) {
	l, set := withTax(t)
	faults := []http.HandlerFunc{
		http.NotFound,
		func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) },
		func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") },
		func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	}
	for _, fault := range faults {
		set(fault)
		got, label := l.tax("bank")
		assert.Equal(t, tax{Status: "unavailable", Reason: got.Reason}, got)
		assert.Equal(t, "tax; reason="+got.Reason, label)
	}

	set(taxrate.Handler(0).ServeHTTP)
	current := tax{Status: "current", Amount: new(int64(73)), BasisPoints: new(int64(725))}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		got, label := l.tax("bank")
		assert.Equal(t, current, got)
		assert.Empty(t, label)
	}, waitLimit, poll)
	got, _ := l.tax("ann")
	assert.Equal(t, new(int64(0)), got.Amount, "credits are not taxed")

	for _, fault := range faults {
		set(fault)
		got, label := l.tax("bank")
		assert.Equal(t, "stale", got.Status)
		assert.Equal(t, current.Amount, got.Amount)
		assert.Positive(t, got.AgeSeconds)
		assert.Regexp(t, `^tax; reason=\w+; age=\d+$`, label)
	}
	var header, trailer metadata.MD
	st, err := l.rpc().GetStatement(l.ctx(), &ledgerpb.GetStatementRequest{Id: "bank"}, grpc.Header(&header), grpc.Trailer(&trailer))
	require.NoError(t, err)
	assert.Equal(t, "stale", st.Tax.Status)
	assert.Equal(t, current.Amount, st.Tax.Amount)
	assert.NotEmpty(t, metadata.Join(header, trailer).Get("x-degraded"))
}

func TestTaxServiceThatTakes40Seconds(t *testing.T) {
	for name, slow := range map[string]http.HandlerFunc{
		"before its headers": taxrate.Handler(40 * time.Second).ServeHTTP,
		"after its headers": func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l, set := withTax(t)
			set(slow)
			assert.EqualValues(t, 10, l.metric("headgate_outbound_max_concurrency", `"tax"`))
			for round := 0; l.metric("headgate_outbound_breaker_state", `"tax"`, `"open"`) == 0; round++ {
				require.Less(t, round, 20, "the breaker stays closed")
				var statements sync.WaitGroup
				for range 15 {
					statements.Go(func() {
						got, _ := l.tax("bank", "X-Request-Timeout-Ms", "10000")
						assert.Equal(t, "unavailable", got.Status)
					})
				}
				assert.Equal(t, "ok", payHTTP(l, "k", books.Transfer{From: "bank", To: "ann", Amount: 1000}))
				statements.Wait()
			}
			got, _ := l.tax("bank")
			assert.Equal(t, "breaker_open", got.Reason)
			assert.Zero(t, l.metric("headgate_finished_total", "abandoned"), "no statement outlived its budget")
		})
	}
}
