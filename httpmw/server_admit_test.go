package httpmw_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/serve/servetest"
)

// serveUnder serves a POST in memory, as if server had accepted it.
func serveUnder(t *testing.T, server *http.Server, handler http.Handler, bodySize int) *httptest.ResponseRecorder {
	ctx, w := context.WithValue(t.Context(), http.ServerContextKey, server), httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodPost, "/", strings.NewReader(strings.Repeat("x", bodySize))))
	return w
}

func TestNoRequestStartsAfterTheServersOwnTimeout(t *testing.T) {
	const small, large = 100, 100_000
	for name, test := range map[string]struct {
		server   *http.Server
		bodySize int
		runs     bool
	}{
		"control":                         {&http.Server{}, large, true},
		"write timeout":                   {&http.Server{WriteTimeout: 5 * time.Second}, small, false},
		"a long write timeout":            {&http.Server{WriteTimeout: time.Minute}, small, true},
		"read timeout":                    {&http.Server{ReadTimeout: 5 * time.Second, WriteTimeout: time.Minute}, large, false},
		"read timeout, body read at once": {&http.Server{ReadTimeout: 5 * time.Second}, small, true},
		"read timeout, no body":           {&http.Server{ReadTimeout: 5 * time.Second}, 0, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctrl := servetest.Controller(t, 1)
			time.AfterFunc(6*time.Second, servetest.Occupy(t, ctrl))
			ran, start := false, time.Now()
			got := serveUnder(t, test.server, httpmw.New(ctrl, httpmw.Config{})(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				_, limited := r.Context().Deadline()
				assert.False(t, limited, "%s: a handler may extend the server's timeouts", name)
				ran = true
			})), test.bodySize)
			assert.Equal(t, test.runs, ran, name)
			if !test.runs {
				assert.NotEmpty(t, got.Header().Get("X-Admission-Refused"), name)
				assert.Less(t, time.Since(start), 5*time.Second, "%s: the refusal can still be written", name)
			}
		})
	}
}

func TestTheServersOwnTimeoutEndsAWaitOnSockets(t *testing.T) {
	eachFlavor(t, func(t *testing.T, f flavor) {
		t.Parallel()
		ctrl := servetest.Controller(t, 1)
		servetest.Change(t, ctrl, func(c *admission.Config) { c.MaxWait = time.Hour })
		servetest.Occupy(t, ctrl)
		s := f.start(t, httpmw.New(ctrl, httpmw.Config{})(mustNotRun(t)), func(s *httptest.Server) { s.Config.WriteTimeout = time.Second })
		servetest.Receive(t, s.begin(t.Context(), "POST /", strings.NewReader("{}")))
		assert.Len(t, servetest.Tally(ctrl), 1)
	})
}

func TestAnIdleServerAnswersAClientThatHalfCloses(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	guarded := httpmw.New(ctrl, httpmw.Config{})(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }))
	s := plainHTTP1.start(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		<-r.Context().Done() // outer middleware that is slow enough for net/http to notice
		guarded.ServeHTTP(w, r)
	}), func(s *httptest.Server) { s.Config.ConnContext = httpmw.ConnContext })
	conn := s.dial("GET / HTTP/1.1\r\nHost: x\r\n\r\n")
	require.NoError(t, conn.Conn.(*net.TCPConn).CloseWrite())
	assert.Equal(t, http.StatusCreated, conn.answer().StatusCode)
}

func TestGRPCErrorsUnderStatus200AreCounted(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	s := flavor{http2: true}.guard(t, ctrl, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("flush") {
			w.(http.Flusher).Flush()
		}
		w.Header().Set(r.URL.Query().Get("as"), r.URL.Query().Get("code"))
	})
	for _, query := range []string{"as=grpc-status&code=0", "as=grpc-status&code=5", "as=grpc-status&code=13", "as=Trailer:Grpc-Status&code=14&flush"} {
		assert.Equal(t, http.StatusOK, s.get("/?"+query).StatusCode)
	}
	servetest.AwaitTally(t, ctrl, map[string]int{"succeeded": 1, "declined": 1, "failed": 2})
}

func TestAMarkedStreamHoldsItsSlotUntilItFlushesOrFallsSilent(t *testing.T) {
	for name, free := range map[string]http.HandlerFunc{
		"flush":   func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush() },
		"silence": func(http.ResponseWriter, *http.Request) { time.Sleep(200 * time.Millisecond) },
	} {
		synctest.Test(t, func(t *testing.T) {
			ctrl := servetest.Controller(t, 1)
			serveUnder(t, new(http.Server), httpmw.New(ctrl, httpmw.Config{})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				httpmw.MarkStream(r.Context())
				time.Sleep(900 * time.Millisecond)
				assert.Equal(t, 1, ctrl.Stats().InFlight, name)
				free(w, r)
				assert.Equal(t, 0, ctrl.Stats().InFlight, name)
			})), 0)
		})
	}
}
