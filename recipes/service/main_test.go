package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/serve/servetest"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
	"github.com/headgate-go/headgate/recipes"
)

func get(t *testing.T, url string) (*http.Response, string) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	request.Header.Set("X-Request-Priority", "critical")
	request.Header.Set("X-Request-Cohort", "1000")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response, string(body)
}

func listen(t *testing.T) net.Listener {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}

func TestTheServiceBetweenAGatewayAndItsDependency(t *testing.T) {
	stockCtrl := servetest.Controller(t, 0)
	stock := httptest.NewServer(httpmw.New(stockCtrl, httpmw.Config{Trusted: func(*http.Request) bool { return true }})(
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, priority.FromContext(r.Context()), " ", priority.CohortFromContext(r.Context()))
		})))
	defer stock.Close()

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	public, admin, ended := listen(t), listen(t), make(chan error, 1)
	go func() {
		ended <- run(ctx, options{stock: stock.URL, trusted: netip.MustParsePrefix("127.0.0.0/8")}, public, admin)
	}()

	policy, err := outbound.New(outbound.Config{Internal: true, MaxAttempts: 1})
	require.NoError(t, err)
	proxy := recipes.ReverseProxy(servetest.Controller(t, 0), httpmw.Config{}, policy, &url.URL{Scheme: "http", Host: public.Addr().String()})
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proxy.ServeHTTP(w, r.WithContext(priority.WithCohort(priority.NewContext(r.Context(), priority.High), 417)))
	}))
	defer gateway.Close()

	_, body := get(t, gateway.URL+"/items/1")
	assert.Equal(t, "high 417", body, "the gateway's word counts, and not the stranger's")

	stockCtrl.RefuseAll(admission.QueueFull)
	for range 30 {
		response, _ := get(t, gateway.URL+"/items/1")
		assert.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
		assert.NotEmpty(t, response.Header.Get("Retry-After"))
		assert.Empty(t, response.Header.Get("X-Admission-Refused"))
	}
	assert.Zero(t, policy.Stats().BreakerOpenings)

	_, body = get(t, "http://"+admin.Addr().String()+"/metrics")
	assert.Contains(t, body, `headgate_outbound_calls_total{dependency="stock"}`)

	stop()
	require.NoError(t, <-ended)
	response, _ := get(t, gateway.URL+"/items/1")
	assert.Contains(t, []int{http.StatusBadGateway, http.StatusServiceUnavailable}, response.StatusCode)
}
