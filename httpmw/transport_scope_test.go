package httpmw_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
)

func TestAHandlersOwnTimeoutOutlivesTheLiftedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := depClient(t, outbound.Config{Internal: true}, depInMemory(t, depMiddleware(t, false, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(r.Context(), 10*time.Second)
			defer cancel()
			w.(http.Flusher).Flush()
			select {
			case <-ctx.Done():
			case <-time.After(time.Hour):
			}
		}))))
		start := time.Now()
		depSend(t.Context(), client, http.MethodGet, depURL, "")
		assert.Equal(t, 10*time.Second, time.Since(start))
	})
}

// depTimeoutSent returns the timeout and the scope that a call sends.
func depTimeoutSent(ctx context.Context, t *testing.T, cfg outbound.Config, method string) (sent string) {
	cfg.Internal = true
	client, _ := depClient(t, cfg, depRoundTripper(func(r *http.Request) (*http.Response, error) {
		sent = r.Header.Get(wire.Timeout) + " " + r.Header.Get(wire.TimeoutScope)
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	}))
	depSend(ctx, client, method, depURL, "")
	return sent
}

func TestTheScopeIsLeftOutWhenTheDeadlineBoundsTheBodyToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.Equal(t, "59000 ", depTimeoutSent(ctx, t, outbound.Config{}, http.MethodPost))
		assert.Equal(t, "29500 headers", depTimeoutSent(ctx, t, outbound.Config{}, http.MethodGet), "half is kept for a retry")
		assert.Equal(t, "3000 headers", depTimeoutSent(ctx, t, outbound.Config{CallTimeout: 3 * time.Second}, http.MethodPost))
		assert.Equal(t, "3000 headers", depTimeoutSent(ctx, t, outbound.Config{AttemptTimeout: 3 * time.Second}, http.MethodPost))
		assert.Equal(t, "2000 headers", depTimeoutSent(t.Context(), t, outbound.Config{}, http.MethodPost))
	})
}

func TestATimeoutForTheHeadersTravelsOnUntilItIsLifted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := depClient(t, outbound.Config{Internal: true, AttemptTimeout: time.Second}, depInMemory(t, depMiddleware(t, false, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			sent := func(ctx context.Context) string { return depTimeoutSent(ctx, t, outbound.Config{}, http.MethodPost) }
			assert.Equal(t, "900 headers", sent(r.Context()))
			assert.Equal(t, "900 headers", sent(wire.WithAttempt(r.Context(), 1)))

			detached := context.WithoutCancel(r.Context())
			assert.Equal(t, "2000 headers", sent(detached))
			detached, cancel := context.WithTimeout(detached, time.Minute)
			defer cancel()
			assert.Equal(t, "59000 ", sent(detached))

			w.WriteHeader(http.StatusAccepted)
			assert.Equal(t, "2000 headers", sent(r.Context()))
		}))))
		assert.Equal(t, http.StatusAccepted, depSend(t.Context(), client, http.MethodGet, depURL, "").status)
	})
}

func TestAnUntrustedTimeoutOnlyShortensTheDefaults(t *testing.T) {
	const hour = "3600000"
	for name, c := range map[string]struct {
		header  []string
		trusted bool
		want    string
	}{
		"ours":        {header: []string{wire.Timeout, hour}, want: "2000 headers"},
		"with scope":  {header: []string{wire.Timeout, hour, wire.TimeoutScope, wire.UntilHeaders}, want: "2000 headers"},
		"gRPC's":      {header: []string{wire.GRPCTimeout, "1H"}, want: "2000 headers"},
		"Connect's":   {header: []string{wire.ConnectTimeout, hour}, want: "2000 headers"},
		"a short one": {header: []string{wire.Timeout, "1000"}, want: "900 "},
		"trusted":     {header: []string{wire.Timeout, hour}, trusted: true, want: "3599000 "},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctrl, err := admission.New(admission.Config{})
				require.NoError(t, err)
				defer ctrl.Close()
				guard := httpmw.New(ctrl, httpmw.Config{Trusted: func(*http.Request) bool { return c.trusted }})
				server := depInMemory(t, guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					fmt.Fprint(w, depTimeoutSent(r.Context(), t, outbound.Config{}, http.MethodPost))
					own, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), time.Minute)
					defer cancel()
					assert.Equal(t, "59000 ", depTimeoutSent(own, t, outbound.Config{}, http.MethodPost), "the handler's own deadline")
				})).ServeHTTP)
				assert.Equal(t, c.want, depSend(t.Context(), &http.Client{Transport: server}, http.MethodGet, depURL, "", c.header...).body)
			})
		})
	}
}

func TestOnlyATrustedCallersRetriesAreCharged(t *testing.T) {
	for trusted, budget := range map[bool]float64{false: 3, true: -9.5} {
		synctest.Test(t, func(t *testing.T) {
			ctrl, err := admission.New(admission.Config{})
			require.NoError(t, err)
			defer ctrl.Close()
			client, policy := depClient(t, outbound.Config{}, depInMemory(t, depOK))
			guard := httpmw.New(ctrl, httpmw.Config{Trusted: func(*http.Request) bool { return trusted }})
			server := depInMemory(t, guard(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				assert.NoError(t, depSend(r.Context(), client, http.MethodGet, depURL, "").err)
			})).ServeHTTP)
			for range 15 {
				depSend(t.Context(), &http.Client{Transport: server}, http.MethodGet, depURL, "", wire.Attempt, "2")
			}
			time.Sleep(2 * time.Second) // for the surplus to expire
			assert.Equal(t, budget, policy.Stats().Budget)
		})
	}
}
