package httpmw_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
)

func TestTransportDoesNotBlameTheDependencyForABrokenUpload(t *testing.T) {
	depProtocols(t, "", func(t *testing.T, http2 bool) {
		d, broken := newDependency(t, http2, depOK), errors.New("the customer's upload broke off")
		client, policy := depClient(t, outbound.Config{AttemptTimeout: time.Minute}, d.Client().Transport)
		for range 20 {
			reply := depRead(client.Post(d.URL, "text/plain", io.MultiReader(strings.NewReader("charge"), iotest.ErrReader(broken))))
			reply.assertMayHaveRun(t)
		}
		assert.Equal(t, outbound.BreakerClosed, policy.Stats().Breaker)
	})
	t.Run("control", func(t *testing.T) {
		d := newDependency(t, false, depDrop)
		client, policy := depClient(t, outbound.Config{AttemptTimeout: time.Minute}, d.Client().Transport)
		for range 20 {
			depRead(client.Post(d.URL, "text/plain", io.MultiReader(strings.NewReader("charge")))).assertMayHaveRun(t)
		}
		assert.Equal(t, outbound.BreakerOpen, policy.Stats().Breaker)
	})
}

func TestAConflictAfterAnUnseenSendIsNoDecline(t *testing.T) {
	for name, handlers := range map[string][]http.HandlerFunc{
		"net/http's": {depOK, depDrop, depAnswer(http.StatusConflict)},
		"a proxy's":  {depOK, depAnswer(http.StatusConflict, wire.EnvoyAttempt, "2")},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDependency(t, false, handlers...)
			client := d.client(t, outbound.Config{})
			require.NoError(t, depCharge(t, client, d.URL).err) // net/http resends only on a used connection

			reply := depCharge(t, client, d.URL, wire.IdempotencyKey, "k")
			assert.Equal(t, "answer 409", reply.body)
			assert.Equal(t, len(handlers), d.count())
			reply.assertMayHaveRun(t)
			assert.NoError(t, depSend(t.Context(), client, http.MethodGet, d.URL, "").err, "a read changed nothing")
		})
	}
}

func TestSlowClientsOfAReverseProxyDoNotOpenTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, policy := depClient(t, outbound.Config{Internal: true}, depInMemory(t, depMiddleware(t, false, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			assert.NoError(t, r.Context().Err())
			_, _ = w.Write(body)
		}))))
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "backend.test"})
		proxy.Transport = client.Transport
		customers := &http.Client{Transport: depInMemory(t, depMiddleware(t, false, proxy))}
		depCrowd(func() {
			assert.Equal(t, "xxx", depRead(customers.Post(depURL, "text/plain", &depSlowSource{time.Second, 3})).body)
		})
		synctest.Wait()
		assert.Zero(t, policy.Stats().RecentFaults)
	})
}
