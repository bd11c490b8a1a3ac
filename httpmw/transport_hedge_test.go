package httpmw_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
)

func TestTransportHedges(t *testing.T) {
	for name, c := range map[string]struct {
		first, second http.HandlerFunc
		want          string
	}{
		"the hedge wins":       {depHang, depTrickle(http.StatusOK), "....."},
		"the first wins":       {depAfter(time.Second, depTrickle(http.StatusOK)), depHang, "....."},
		"a refusal never wins": {depAfter(time.Second, depOK), depShed, "answer 200"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				transport := depInMemory(t, func(w http.ResponseWriter, r *http.Request) {
					body, _ := io.ReadAll(r.Body)
					map[string]http.HandlerFunc{"1": depOK, "1put": c.first, "2put": c.second}[r.Header.Get(wire.Attempt)+string(body)](w, r)
				})
				client, policy := depClient(t, outbound.Config{Internal: true, Hedge: true}, transport)
				for range 30 {
					require.NoError(t, depSend(t.Context(), client, http.MethodGet, depURL, "").err)
				}
				reply := depSend(t.Context(), client, http.MethodPut, depURL, "put")
				require.NoError(t, reply.err)
				assert.Contains(t, reply.body, c.want)
				assert.EqualValues(t, 1, policy.Stats().Hedges)
			})
		})
	}
}

func TestTheWinnerOfATieKeepsItsBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 50 {
			answer := make(chan struct{})
			client, _ := depClient(t, outbound.Config{}, depInMemory(t, func(w http.ResponseWriter, r *http.Request) {
				<-answer
				depBegin("Content-Type", "text/plain", depAfter(time.Millisecond, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "}") }))(w, r)
			}))
			time.AfterFunc(600*time.Millisecond, func() { close(answer) })
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			assert.Equal(t, "{}", depSend(ctx, client, http.MethodGet, depURL, "").body)
			cancel()
		}
	})
}

func TestAReadWithAShortDeadlineGetsASecondChance(t *testing.T) {
	for name, c := range map[string]struct {
		method        string
		first, second http.HandlerFunc
		ok            bool
		took          time.Duration
	}{
		"a frozen replica": {http.MethodGet, depHang, depOK, true, 450 * time.Millisecond},
		"a slow read":      {http.MethodGet, depAfter(700*time.Millisecond, depOK), depAfter(700*time.Millisecond, depOK), true, 700 * time.Millisecond},
		"not a write":      {http.MethodPost, depHang, depOK, false, 900 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var requests atomic.Int32
				client, _ := depClient(t, outbound.Config{}, depInMemory(t, func(w http.ResponseWriter, r *http.Request) {
					[]http.HandlerFunc{c.first, c.second}[requests.Add(1)-1](w, r)
				}))
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				start := time.Now()
				reply := depSend(ctx, client, c.method, depURL, "")
				assert.Equal(t, c.ok, reply.err == nil, fmt.Sprint(reply.err))
				assert.Equal(t, c.took, time.Since(start))
			})
		})
	}
}
