package httpmw_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/serve/servetest"
	"github.com/headgate-go/headgate/priority"
)

func TestEveryExitReleasesTheSlotWithItsOutcome(t *testing.T) {
	eachFlavor(t, func(t *testing.T, f flavor) {
		ctrl := servetest.Controller(t, 1)
		mux := http.NewServeMux()
		mux.HandleFunc("/ok", doNothing)
		mux.HandleFunc("/fail", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusInternalServerError)
			w.WriteHeader(http.StatusOK)
		})
		mux.HandleFunc("/panic", func(http.ResponseWriter, *http.Request) { panic("boom") })
		mux.HandleFunc("/abort", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		mux.HandleFunc("/hang", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		guarded := httpmw.New(ctrl, httpmw.Config{})(mux)
		s := f.start(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() {
				if p := recover(); p == "boom" {
					w.WriteHeader(http.StatusTeapot)
				} else if p != nil {
					panic(p)
				}
			}()
			guarded.ServeHTTP(w, r)
		}))

		assert.Equal(t, http.StatusOK, s.get("/ok").StatusCode)
		assert.Equal(t, http.StatusNotFound, s.get("/unknown").StatusCode)
		assert.Equal(t, http.StatusInternalServerError, s.get("/fail").StatusCode)
		assert.Equal(t, http.StatusTeapot, s.get("/panic").StatusCode, "the application's own recovery")
		assert.Error(t, s.try(t.Context(), "POST /abort", nil).err)
		servetest.Await(t, ctrl, servetest.Gauges{})

		ctx, leave := context.WithCancel(t.Context())
		s.begin(ctx, "GET /hang", nil)
		servetest.Await(t, ctrl, servetest.Gauges{InFlight: 1})
		leave()
		servetest.AwaitTally(t, ctrl, map[string]int{"succeeded": 1, "declined": 1, "failed": 3, "abandoned": 1})
	})
}

func TestTinyDeadlinesLoseNoSlotAndNoCount(t *testing.T) {
	eachFlavor(t, func(t *testing.T, f flavor) {
		ctrl := servetest.Controller(t, 2)
		s := f.guard(t, ctrl, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		var mu sync.Mutex
		var wg sync.WaitGroup
		tally := map[string]int{}
		for range 6 {
			wg.Go(func() {
				for i := range 30 {
					got := s.try(t.Context(), "POST /", strings.NewReader("{}"), "X-Request-Timeout-Ms", fmt.Sprint(i%3))
					if !assert.NoError(t, got.err) {
						return
					}
					word := got.Header.Get("X-Admission-Refused")
					if got.StatusCode == http.StatusOK {
						word = "abandoned"
					}
					mu.Lock()
					tally[word]++
					mu.Unlock()
				}
			})
		}
		wg.Wait()
		servetest.AwaitTally(t, ctrl, tally)
	})
}

// stuckLog is a log sink that takes no line until the test has ended.
type stuckLog struct {
	until <-chan struct{}
	lines atomic.Int32
}

func (l *stuckLog) Write(p []byte) (int, error) {
	l.lines.Add(1)
	<-l.until
	return len(p), nil
}

func TestAFloodOfRefusalsWaitsForNoLogAndLeavesNothingBehind(t *testing.T) {
	const flood = 100_000
	ctrl := servetest.Controller(t, 1)
	sink := &stuckLog{until: t.Context().Done()}
	servetest.Change(t, ctrl, func(c *admission.Config) { c.Logger = slog.New(slog.NewTextHandler(sink, nil)) })
	servetest.Saturate(t, ctrl)
	path := func(r *http.Request) string { return r.URL.Path }
	handler := httpmw.New(ctrl, httpmw.Config{Route: path, Tenant: path})(mustNotRun(t))
	liveHeap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}

	before, r, w := liveHeap(), httptest.NewRequest(http.MethodGet, "/", nil), discardingWriter{}
	for i := range flood {
		r.URL.Path = fmt.Sprintf("/%0100d", i)
		handler.ServeHTTP(w, r)
	}
	assert.Equal(t, map[string]int{"queue_full": flood}, servetest.Tally(ctrl))
	assert.Less(t, liveHeap()-before, 100*flood/4, "the names of the refused are kept")
	assert.Less(t, sink.lines.Load(), int32(10))
}

func TestOuterMiddlewareCanSetThePriority(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	r := httptest.NewRequestWithContext(priority.NewContext(t.Context(), priority.Critical), http.MethodGet, "/", nil)
	httpmw.New(ctrl, httpmw.Config{})(http.HandlerFunc(doNothing)).ServeHTTP(httptest.NewRecorder(), r)
	assert.Equal(t, uint64(1), ctrl.Stats().Admitted[priority.Critical.Index()])
}

func TestLongLivedWorkHoldsNoSlot(t *testing.T) {
	const streams = 20
	starts := map[string]http.HandlerFunc{
		"/events": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
			w.(http.Flusher).Flush()
		},
		"/controller": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			_ = http.NewResponseController(w).Flush()
		},
		"/poll": func(_ http.ResponseWriter, r *http.Request) { admission.Detach(r.Context()) },
		"/socket": func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
				context.AfterFunc(t.Context(), func() { conn.Close() })
			}
		},
		"/claim": func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush() },
	}
	eachFlavor(t, func(t *testing.T, f flavor) {
		for path, start := range starts {
			if path == "/socket" && f.http2 {
				continue
			}
			limitAfter := func(t *testing.T) int {
				ctrl := servetest.Controller(t, 2)
				started := make(chan struct{}, streams)
				s := f.guard(t, ctrl, func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Path == path {
						start(w, r)
						started <- struct{}{}
						<-t.Context().Done()
					}
				})
				open := func() {
					s.begin(t.Context(), "GET "+path, nil, "Accept", "text/event-stream")
					servetest.Receive(t, started)
				}
				if path == "/claim" { // the control: no request header frees a request
					open()
					servetest.Await(t, ctrl, servetest.Gauges{InFlight: 1})
					return 0
				}
				for range streams {
					open()
				}
				servetest.Await(t, ctrl, servetest.Gauges{Streams: streams})
				assert.Equal(t, http.StatusOK, s.get("/").StatusCode)
				return ctrl.Stats().Groups[0].Limit
			}
			t.Run(path[1:], func(t *testing.T) {
				// A pause of the process on a busy machine sets a limit too, but not every time.
				for try := 1; limitAfter(t) > 0; try++ {
					require.Less(t, try, 10, "the streams set a limit")
				}
			})
		}
	})
}

func TestASlowUploaderHoldsNoSlotUntilItsBodyIsIn(t *testing.T) {
	eachFlavor(t, func(t *testing.T, f flavor) {
		ctrl := servetest.Controller(t, 1)
		reading, working, finish := make(chan struct{}), make(chan string), make(chan struct{})
		s := f.guard(t, ctrl, func(_ http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				close(reading)
				body, _ := io.ReadAll(r.Body)
				working <- string(body)
				<-finish
			}
		})
		body, upload := io.Pipe()
		defer upload.Close()
		pending := s.begin(t.Context(), "POST /", body)
		_, _ = io.WriteString(upload, "slow ")
		servetest.Receive(t, reading)
		assert.Equal(t, http.StatusOK, s.get("/").StatusCode)

		_, _ = io.WriteString(upload, "upload")
		upload.Close()
		assert.Equal(t, "slow upload", servetest.Receive(t, working))
		servetest.Await(t, ctrl, servetest.Gauges{InFlight: 1})
		close(finish)
		s.await(pending)
	})
}

func TestASlowReaderHoldsNoSlot(t *testing.T) {
	name := filepath.Join(t.TempDir(), "large")
	require.NoError(t, os.WriteFile(name, nil, 0o600))
	require.NoError(t, os.Truncate(name, 256<<20))
	eachFlavor(t, func(t *testing.T, f flavor) {
		ctrl := servetest.Controller(t, 1)
		s := f.guard(t, ctrl, func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/file":
				http.ServeFile(w, r, name)
			case "/writes":
				for chunk := make([]byte, 1024); ; {
					if _, err := w.Write(chunk); err != nil {
						return
					}
				}
			}
		})
		for _, path := range []string{"/file", "/writes"} {
			unread, err := s.open(t.Context(), "GET "+path, nil)
			require.NoError(t, err)
			assert.Equal(t, http.StatusOK, s.get("/").StatusCode, path)
			unread.Body.Close()
			servetest.Await(t, ctrl, servetest.Gauges{})
		}
	})
}

func TestCopyingFromASlowDependencyHoldsTheSlot(t *testing.T) {
	ctrl := servetest.Controller(t, 1)
	source, dependency := io.Pipe()
	s := plainHTTP1.guard(t, ctrl, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, source) })
	pending := s.begin(t.Context(), "GET /", nil)
	_, _ = io.WriteString(dependency, "first")
	assert.Never(t, func() bool { return ctrl.Stats().InFlight != 1 }, 50*time.Millisecond, time.Millisecond)
	dependency.Close()
	assert.Equal(t, "first", s.await(pending).body)
}
