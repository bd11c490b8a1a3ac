package httpmw

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/serve"
	"github.com/headgate-go/headgate/internal/serve/servetest"
)

func TestHowARequestIsDescribed(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	mux := http.NewServeMux()
	mux.Handle("GET /accounts/{id}", http.NotFoundHandler())
	mux.Handle("/files/{name}/", http.NotFoundHandler())
	describe := func(config Config, next http.Handler, method, path string, adjust func(*http.Request)) admission.Request {
		r := httptest.NewRequest(http.MethodGet, path, nil)
		r.Method = method
		if adjust != nil {
			adjust(r)
		}
		var request serve.Request
		m := New(ctrl, config)(next).(*middleware)
		_, pattern := m.match(r)
		m.describe(&request, r, pattern)
		return request.Request
	}
	routed := func(r *http.Request) { r.Pattern = "/outer/" }
	assert.Equal(t, "GET /accounts/{id}", describe(Config{}, mux, http.MethodGet, "/accounts/7", routed).Route)
	assert.Equal(t, "/outer/", describe(Config{}, http.NotFoundHandler(), http.MethodGet, "/outer/7", routed).Route)
	assert.Empty(t, describe(Config{}, mux, http.MethodGet, "/unknown", nil).Route)
	assert.Empty(t, describe(Config{}, mux, http.MethodConnect, "/files/anything", nil).Route, "a raw path is no route")

	word := func(w string) func(*http.Request) string { return func(*http.Request) string { return w } }
	assert.Equal(t, admission.Request{Route: "r", Group: "g", Tenant: "t"},
		describe(Config{Route: word("r"), Group: word("g"), Tenant: word("t")}, mux, http.MethodGet, "/accounts/7", nil))

	for name, value := range map[string]string{"Accept": "text/event-stream", "Upgrade": "WebSocket"} {
		assert.True(t, describe(Config{}, mux, http.MethodGet, "/", func(r *http.Request) { r.Header.Set(name, value) }).Stream, name)
	}
}
