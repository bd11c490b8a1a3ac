package httpmw_test

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/serve/servetest"
)

const benchBody = `{"from":"a","to":"b","amount":100}`

func benchRequest(header []string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/v1/authorizations", strings.NewReader(benchBody))
	r.Header = http.Header{"Content-Type": {"application/json"}, "Accept-Encoding": {"gzip"}, "User-Agent": {"bench"}}
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	return r
}

func benchHandler(ctrl *admission.Controller, work func()) http.Handler {
	mux, reply := http.NewServeMux(), []byte("{}")
	mux.HandleFunc("POST /v1/authorizations", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		work()
		_, _ = w.Write(reply)
	})
	if ctrl == nil {
		return mux
	}
	return httpmw.New(ctrl, httpmw.Config{Trusted: trustAll})(mux)
}

type discardingWriter http.Header

func (w discardingWriter) Header() http.Header           { return http.Header(w) }
func (discardingWriter) WriteHeader(int)                 {}
func (discardingWriter) Write(p []byte) (int, error)     { return len(p), nil }
func (discardingWriter) SetReadDeadline(time.Time) error { return nil }

func BenchmarkServer(b *testing.B) {
	mount := func(ctrl *admission.Controller, header []string, work func()) func() {
		handler, r, w, body := benchHandler(ctrl, work), benchRequest(header), discardingWriter{}, new(strings.Reader)
		r.Body = io.NopCloser(body)
		return func() {
			body.Reset(benchBody)
			r.Pattern = ""
			handler.ServeHTTP(w, r)
		}
	}
	b.Run("bare", func(b *testing.B) {
		b.ReportAllocs()
		for send := mount(nil, nil, func() {}); b.Loop(); {
			send()
		}
	})
	servetest.BenchmarkPaths(b, mount)
}

func BenchmarkServerOnSockets(b *testing.B) {
	var request bytes.Buffer
	require.NoError(b, benchRequest(servetest.Headers).Write(&request))
	servetest.Comparison{
		Listen: func(b *testing.B, ctrl *admission.Controller, work func()) string {
			return plainHTTP1.start(b, benchHandler(ctrl, work), func(s *httptest.Server) {
				if ctrl != nil {
					s.Config.ConnContext = httpmw.ConnContext
				}
			}).Listener.Addr().String()
		},
		// net/http's client costs more than its server, and would be the bottleneck.
		Dial: func(b *testing.B, address string) func() bool {
			conn, err := net.Dial("tcp", address)
			require.NoError(b, err)
			b.Cleanup(func() { conn.Close() })
			answers := bufio.NewReader(conn)
			return func() bool {
				_, _ = conn.Write(request.Bytes()) // a failure shows in the read
				served, err := skipAnswer(answers)
				if err != nil {
					assert.NoError(b, err)
				}
				return served
			}
		},
	}.Run(b)
}

// skipAnswer reads an answer that has a Content-Length.
func skipAnswer(r *bufio.Reader) (served bool, err error) {
	for length := 0; ; {
		line, err := r.ReadSlice('\n')
		if err != nil {
			return false, err
		}
		served = served || bytes.HasPrefix(line, []byte("HTTP/1.1 200"))
		if value, ok := bytes.CutPrefix(line, []byte("Content-Length:")); ok {
			length, _ = strconv.Atoi(string(bytes.TrimSpace(value)))
		} else if len(line) == len("\r\n") {
			_, err = r.Discard(length)
			return served, err
		}
	}
}
