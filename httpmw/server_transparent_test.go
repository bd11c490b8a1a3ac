package httpmw_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/serve/servetest"
)

func abilitiesOf(w http.ResponseWriter) string {
	_, flusher := w.(http.Flusher)
	_, hijacker := w.(http.Hijacker)
	_, pusher := w.(http.Pusher)
	_, readerFrom := w.(io.ReaderFrom)
	_, notifier := w.(interface{ CloseNotify() <-chan bool })
	return fmt.Sprint(flusher, hijacker, pusher, readerFrom, notifier)
}

func limitBody(status int, read func(io.Reader) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := read(http.MaxBytesReader(w, r.Body, 1000)); err != nil {
			http.Error(w, err.Error(), status)
		}
	}
}

func readAll(r io.Reader) error {
	_, err := io.ReadAll(r)
	return err
}

func readPrefix(r io.Reader) error {
	n, err := io.ReadFull(r, make([]byte, 64)[:16])
	return errors.Join(err, fmt.Errorf("unwanted after %d bytes", n))
}

func decodeJSON(r io.Reader) error { return json.NewDecoder(r).Decode(new(string)) }

func TestHandlersBehaveAsTheyDoWithoutTheMiddleware(t *testing.T) {
	long := `"` + strings.Repeat("x", 5000) + `"`
	cases := map[string]struct {
		handler http.HandlerFunc
		body    string
		header  []string
	}{
		"abilities": {handler: func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, abilitiesOf(w), r.Body == http.NoBody)
		}},
		"pattern": {handler: func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Pattern, r.PathValue("id")) }},
		"sniffing": {handler: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.Copy(w, io.MultiReader(strings.NewReader("<html>")))
		}},
		"file": {handler: func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, "doc.go") }},
		"flush-and-trailers": {handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "Checksum")
			fmt.Fprint(w, "first")
			w.(http.Flusher).Flush()
			w.Header().Set("Checksum", "1")
			w.Header().Set(http.TrailerPrefix+"Late", "2")
		}},
		"early-hints": {handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusCreated)
		}},
		"controller": {handler: func(w http.ResponseWriter, _ *http.Request) {
			c, later := http.NewResponseController(w), time.Now().Add(time.Hour)
			fmt.Fprint(w, c.SetReadDeadline(later), c.SetWriteDeadline(later), c.EnableFullDuplex(), c.Flush())
		}},
		"hijack": {handler: func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := http.NewResponseController(w).Hijack()
			if err != nil {
				fmt.Fprint(w, err)
				return
			}
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nraw")
		}},
		"continue":           {echoBody, "body", []string{"Expect", "100-continue"}},
		"within-limit":       {limitBody(413, readAll), long[:1000], nil},
		"past-limit":         {limitBody(413, readAll), long, nil},
		"one-past-limit":     {limitBody(400, readAll), long[:1001], nil},
		"decoded-past-limit": {limitBody(400, decodeJSON), long, nil},
		"read-full":          {limitBody(404, readPrefix), long[:16], nil},
		"read-prefix":        {limitBody(400, readPrefix), long, nil},
		"read-full-unlimited": {func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, readPrefix(r.Body).Error(), http.StatusNotFound)
		}, long[:16], nil},
		"bad-json": {limitBody(400, decodeJSON), "?" + long, nil},
	}
	mux := http.NewServeMux()
	for name, c := range cases {
		mux.Handle("POST /"+name+"/{id}", c.handler)
	}
	observe := func(s site, name string) string {
		var early []int
		ctx := httptrace.WithClientTrace(context.Background(), &httptrace.ClientTrace{
			Got1xxResponse: func(status int, _ textproto.MIMEHeader) error { early = append(early, status); return nil },
		})
		got := s.await(s.begin(ctx, "POST /"+name+"/7", strings.NewReader(cases[name].body), cases[name].header...))
		got.Header.Del("Date")
		return fmt.Sprintln(early, got.Proto, got.Status, got.Header, got.TransferEncoding, "close:", got.Close, got.body, got.Trailer)
	}
	eachFlavor(t, func(t *testing.T, f flavor) {
		t.Parallel() // net/http lingers on the connections that it closes
		bare, guarded := f.start(t, mux), f.start(t, httpmw.New(servetest.Controller(t, 0), httpmw.Config{})(mux))
		for name := range cases {
			assert.Equal(t, observe(bare, name), observe(guarded, name), name)
		}
	})
}

type opaqueWriter struct{ http.ResponseWriter }

type unwrappingWriter struct{ http.ResponseWriter }

func (w unwrappingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestTheWriterClaimsOnlyWhatWorks(t *testing.T) {
	var abilities string
	var flushed error
	handler := httpmw.New(servetest.Controller(t, 0), httpmw.Config{})(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		abilities, flushed = abilitiesOf(w), http.NewResponseController(w).Flush()
	}))
	handler.ServeHTTP(opaqueWriter{httptest.NewRecorder()}, httptest.NewRequest(http.MethodGet, "/", nil))
	assert.Equal(t, "false false false false false", abilities)
	assert.ErrorIs(t, flushed, http.ErrNotSupported)

	handler.ServeHTTP(unwrappingWriter{httptest.NewRecorder()}, httptest.NewRequest(http.MethodGet, "/", nil))
	assert.Equal(t, "true false false false false", abilities)
	assert.NoError(t, flushed)
}

func TestOuterMiddlewareSeesThePattern(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /accounts/{id}", doNothing)
	r := httptest.NewRequest(http.MethodGet, "/accounts/7", nil)
	httpmw.New(servetest.Controller(t, 0), httpmw.Config{})(mux).ServeHTTP(httptest.NewRecorder(), r)
	assert.Equal(t, "GET /accounts/{id}", r.Pattern)
}

func TestRequestsAreRoutedAsByTheMuxAlone(t *testing.T) {
	mux := http.NewServeMux()
	for _, pattern := range []string{"GET /plain", "/tree/", "/accounts/{id}", "/outer/{$}", "/outer/plain"} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Pattern, " ", r.PathValue("id")) })
	}
	guarded := httpmw.New(servetest.Controller(t, 0), httpmw.Config{})(mux)
	answer := func(handler http.Handler, method, target string) string {
		w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
		if strings.HasPrefix(target, "/outer/") {
			outer := http.NewServeMux()
			outer.Handle("/outer/{id...}", handler)
			handler = outer
		}
		handler.ServeHTTP(w, r)
		return fmt.Sprint(w.Code, w.Header(), w.Body, r.Pattern)
	}
	for _, target := range []string{"/plain", "/tree", "/tree/leaf", "/a/../plain", "/accounts/7", "/outer/", "/outer/plain", "/unknown", "*"} {
		for _, method := range []string{http.MethodGet, http.MethodOptions} {
			assert.Equal(t, answer(mux, method, target), answer(guarded, method, target), "%s %s", method, target)
		}
	}
}

func TestTheServerStillRemovesUploadedFiles(t *testing.T) {
	spilled := make(chan string, 1)
	s := plainHTTP1.guard(t, servetest.Controller(t, 0), func(_ http.ResponseWriter, r *http.Request) {
		if assert.NoError(t, r.ParseMultipartForm(0)) {
			file, _, _ := r.FormFile("upload")
			defer file.Close()
			spilled <- file.(*os.File).Name()
		}
	})
	var body strings.Builder
	form := multipart.NewWriter(&body)
	part, err := form.CreateFormFile("upload", "a.txt")
	require.NoError(t, err)
	fmt.Fprint(part, "content")
	require.NoError(t, form.Close())
	s.await(s.begin(t.Context(), "POST /", strings.NewReader(body.String()), "Content-Type", form.FormDataContentType()))

	name := servetest.Receive(t, spilled)
	assert.Eventually(t, func() bool { _, err := os.Stat(name); return err != nil }, servetest.Patience, time.Millisecond)
}
