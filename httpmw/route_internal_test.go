package httpmw

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/internal/serve"
	"github.com/headgate-go/headgate/internal/serve/servetest"
)

// routeAfter sends a request such as "GET /path" a few times, and returns the
// route that the next one would get.
func routeAfter(m *middleware, line string, times int) string {
	method, path, _ := strings.Cut(line, " ")
	for range times {
		m.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, path, nil))
	}
	var request serve.Request
	r := httptest.NewRequest(method, path, nil)
	_, pattern := m.match(r)
	m.describe(&request, r, pattern)
	return request.Route
}

func randomWord() string {
	word := make([]byte, 12)
	for i := range word {
		word[i] = 'a' + byte(rand.N(26))
	}
	return string(word)
}

func guardWithoutMux(t *testing.T) *middleware {
	return New(servetest.Controller(t, 0), Config{})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/missing") {
			http.NotFound(w, r)
		}
	})).(*middleware)
}

func TestWithoutAPatternTheRouteIsTheShapeOfThePath(t *testing.T) {
	m := guardWithoutMux(t)
	for line, want := range map[string]string{
		"GET /":                         "GET /",
		"POST /v1/transfers?x=1":        "POST /v1/transfers",
		"GET /v1/accounts/7/statement/": "GET /v1/accounts/*/statement",
		"GET /orders/f47ac10b-58cc-4372-a567-0e02b2c3d479": "GET /orders/*",
		"GET /reset/aBcDeFgHiJkLmNoPq":                     "GET /reset/*",
		"GET /static/app.js":                               "GET /static/*",
		"GET /find/%3Cb%3E%0A":                             "GET /find/*",
		"POST /bank.v1.Ledger/GetBalance":                  "POST /bank.v1.Ledger/GetBalance",
		"GET /a/b/c/d/e/f/g/h":                             "GET /a/b/c/d/e/f",
		"BREW /coffee":                                     "",
	} {
		assert.Equal(t, want, routeAfter(m, line, 3), line)
	}
	assert.Equal(t, "GET /v1/accounts/*/statement", routeAfter(m, "GET /v1/accounts/8/statement", 0))
}

func TestBehindACatchAllPatternTheRouteIsTheShapeOfThePath(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/api/", func(http.ResponseWriter, *http.Request) {})
	m := New(servetest.Controller(t, 0), Config{})(mux).(*middleware)
	assert.Equal(t, "/api/", routeAfter(m, "GET /api/search", 0))
	assert.Equal(t, "GET /api/search", routeAfter(m, "GET /api/search", 3))
}

func TestAScannerUsesUpNoRoutes(t *testing.T) {
	m := guardWithoutMux(t)
	for range 2000 {
		routeAfter(m, "GET /"+randomWord(), 1)
		routeAfter(m, "GET /missing"+randomWord(), 5)
	}
	assert.Zero(t, m.shapes.named)
	assert.Equal(t, "GET /pay", routeAfter(m, "GET /pay", 3))
}

func TestWordsThatAreValuesShareOneRoute(t *testing.T) {
	m := guardWithoutMux(t)
	for range 1000 {
		routeAfter(m, "GET /users/"+randomWord()+"/orders", 3)
	}
	assert.Equal(t, maxBranches+1, m.shapes.named)
	assert.Equal(t, "GET /users/*/orders", routeAfter(m, "GET /users/alice/orders", 0))

	for i := range 900 {
		routeAfter(m, fmt.Sprintf("PUT /a%d/b%d", i/30, i%30), 3)
	}
	assert.Equal(t, maxShapes, m.shapes.named)
}
