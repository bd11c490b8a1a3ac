package httpmw_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/http/httputil"
	"net/textproto"
	"net/url"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/serve/servetest"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

func TestEveryRefusalIsExplainedAndCounted(t *testing.T) {
	eachFlavor(t, func(t *testing.T, f flavor) {
		for _, throttle := range []bool{false, true} {
			ctrl := servetest.Controller(t, 0)
			s := f.start(t, httpmw.New(ctrl, httpmw.Config{TooManyRequests: throttle})(mustNotRun(t)))
			tally := map[string]int{}
			for reason := range admission.Reason(admission.ReasonCount) {
				undo := ctrl.RefuseAll(reason)
				got := s.get("/")
				undo()
				tally[got.Header.Get("X-Admission-Refused")]++

				status := http.StatusServiceUnavailable
				if throttle {
					status = http.StatusTooManyRequests
				} else if reason == admission.Expired {
					status = http.StatusGatewayTimeout
				}
				assert.Equal(t, status, got.StatusCode, reason)
				assert.Equal(t, "application/problem+json", got.Header.Get("Content-Type"))
				var problem struct {
					Title, Detail, Reason string
					Status                int
				}
				require.NoError(t, json.Unmarshal([]byte(got.body), &problem))
				assert.Equal(t, status, problem.Status)
				assert.Equal(t, http.StatusText(status), problem.Title)
				assert.Equal(t, reason.String(), problem.Reason)
				assert.NotEmpty(t, problem.Detail)
			}
			assert.Len(t, tally, admission.ReasonCount)
			assert.Equal(t, tally, servetest.Tally(ctrl))
		}
	})
}

func TestRetryAfterIsNeverEarlierThanTheHint(t *testing.T) {
	ctrl := servetest.Controller(t, 1)
	servetest.Saturate(t, ctrl)
	got := plainHTTP1.guard(t, ctrl, mustNotRun(t)).get("/")
	millis, err := strconv.Atoi(got.Header.Get("Retry-After-Ms"))
	require.NoError(t, err)
	assert.Positive(t, millis)
	assert.Equal(t, strconv.Itoa((millis+999)/1000), got.Header.Get("Retry-After"))
}

// handlerContext serves one request in memory and returns the handler's
// context, or nil if the handler did not run.
func handlerContext(ctrl *admission.Controller, config httpmw.Config, header ...string) (ctx context.Context) {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	handler := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { ctx = r.Context() })
	httpmw.New(ctrl, config)(handler).ServeHTTP(httptest.NewRecorder(), r)
	return ctx
}

func TestPriorityHeader(t *testing.T) {
	high := func(*http.Request) priority.Level { return priority.High }
	for name, test := range map[string]struct {
		config  httpmw.Config
		header  string
		want    priority.Level
		ignored uint64
	}{
		"a stranger cannot raise it":    {httpmw.Config{}, "critical", priority.Normal, 1},
		"a stranger can lower it":       {httpmw.Config{}, "LOW", priority.Low, 0},
		"a trusted caller can raise it": {httpmw.Config{Trusted: trustAll}, "Critical", priority.Critical, 0},
		"an unknown word is normal":     {httpmw.Config{Trusted: trustAll}, "urgent", priority.Normal, 0},
		"the server's own level":        {httpmw.Config{Priority: high}, "", priority.High, 0},
		"caps a stranger's":             {httpmw.Config{Priority: high}, "critical", priority.High, 1},
	} {
		ctrl := servetest.Controller(t, 0)
		assert.Equal(t, test.want, priority.FromContext(handlerContext(ctrl, test.config, "X-Request-Priority", test.header)), name)
		assert.Equal(t, uint64(1), ctrl.Stats().Admitted[test.want.Index()], name)
		assert.Equal(t, test.ignored, ctrl.Stats().IgnoredHeaders, name)
	}
}

func TestTimeoutHeaders(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	minutesLeft := func(config httpmw.Config, header ...string) time.Duration {
		due, ok := handlerContext(ctrl, config, header...).Deadline()
		if !ok {
			return 0
		}
		return time.Until(due).Round(time.Minute) / time.Minute
	}
	stranger, trusted := httpmw.Config{}, httpmw.Config{Trusted: trustAll}
	stamp := fmt.Sprintf("t=%d", time.Now().Add(-4*time.Minute).UnixMicro())

	assert.EqualValues(t, 0, minutesLeft(stranger))
	assert.EqualValues(t, 0, minutesLeft(stranger, "X-Request-Timeout-Ms", "soon"))
	assert.EqualValues(t, 0, minutesLeft(stranger, "X-Envoy-Expected-Rq-Timeout-Ms", "600000"))
	assert.EqualValues(t, 10, minutesLeft(stranger, "X-Request-Timeout-Ms", "600000"))
	assert.EqualValues(t, 5, minutesLeft(stranger, "X-Request-Timeout-Ms", "600000", "Connect-Timeout-Ms", "300000"))
	assert.EqualValues(t, 3, minutesLeft(stranger, "Connect-Timeout-Ms", "300000", "Grpc-Timeout", "3M"))
	assert.EqualValues(t, 6, minutesLeft(trusted, "X-Request-Timeout-Ms", "600000", "X-Request-Start", stamp))
	assert.Zero(t, ctrl.Stats().IgnoredHeaders)
	assert.EqualValues(t, 10, minutesLeft(stranger, "X-Request-Timeout-Ms", "600000", "X-Request-Start", stamp))
	assert.Equal(t, uint64(1), ctrl.Stats().IgnoredHeaders)

	assert.Nil(t, handlerContext(ctrl, stranger, "X-Request-Timeout-Ms", "0"))
	assert.Nil(t, handlerContext(ctrl, trusted, "X-Request-Timeout-Ms", "60000", "X-Request-Start", stamp))
	assert.Equal(t, 2, servetest.Tally(ctrl)["expired"])
}

func TestATimeoutForTheHeadersIsNotReportedAsADeadline(t *testing.T) {
	s := plainHTTP1.guard(t, servetest.Controller(t, 0), func(w http.ResponseWriter, r *http.Request) {
		_, before := r.Context().Deadline()
		w.(http.Flusher).Flush()
		_, after := r.Context().Deadline()
		fmt.Fprint(w, before, after)
	})
	assert.Equal(t, "false false", s.get("/", "X-Request-Timeout-Ms", "600000", "X-Request-Timeout-Scope", "headers").body)
	assert.Equal(t, "true true", s.get("/", "X-Request-Timeout-Ms", "600000").body)
}

func TestAWaiterIsRefusedWhenItsTimeIsUp(t *testing.T) {
	for _, name := range []string{"X-Request-Timeout-Ms", "X-Envoy-Expected-Rq-Timeout-Ms"} {
		ctrl := servetest.Controller(t, 1)
		servetest.Change(t, ctrl, func(c *admission.Config) { c.MaxWait = time.Hour })
		servetest.Occupy(t, ctrl)
		got := plainHTTP1.guard(t, ctrl, mustNotRun(t)).get("/", name, "20")
		assert.NotEmpty(t, got.Header.Get("X-Admission-Refused"), name)
	}
}

func TestOnlyATrustedAttemptCountReachesTheControllerAndTheHandler(t *testing.T) {
	ctrl, trusted := servetest.Controller(t, 0), httpmw.Config{Trusted: trustAll}
	for _, name := range []string{"X-Request-Attempt", "X-Envoy-Attempt-Count", "Grpc-Previous-Rpc-Attempts"} {
		assert.Equal(t, 1, wire.AttemptFrom(handlerContext(ctrl, httpmw.Config{}, name, "3")), name)
	}
	assert.Equal(t, 1, wire.AttemptFrom(handlerContext(ctrl, trusted, "X-Request-Attempt", "1")))
	assert.Zero(t, ctrl.Stats().Retries)
	assert.Equal(t, 3, wire.AttemptFrom(handlerContext(ctrl, trusted, "X-Request-Attempt", "3")))
	assert.Equal(t, uint64(1), ctrl.Stats().Retries)
}

func TestAClaimThatWasNotBelievedIsNotForwarded(t *testing.T) {
	backend, err := url.Parse(plainHTTP1.start(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header["X-Request-Priority"], r.Header["X-Request-Start"], r.Header["X-Request-Attempt"], r.Header["X-Other"])
	})).URL)
	require.NoError(t, err)
	forwarded := func(config httpmw.Config, path, level string) string {
		proxy := httpmw.New(servetest.Controller(t, 0), config)(httputil.NewSingleHostReverseProxy(backend))
		return plainHTTP1.start(t, proxy).get(path, "X-Request-Priority", level, "X-Request-Start", "1", "X-Request-Attempt", "2", "X-Other", "kept").body
	}
	assert.Equal(t, "[critical] [1] [2] [kept]", forwarded(httpmw.Config{Trusted: trustAll}, "/", "critical"))
	assert.Equal(t, "[] [] [] [kept]", forwarded(httpmw.Config{}, "/", "critical"))
	assert.Equal(t, "[] [] [] [kept]", forwarded(httpmw.Config{}, "/healthz", "critical"), "exempt")
	assert.Equal(t, "[low] [] [] [kept]", forwarded(httpmw.Config{}, "/", "low"))
}

func TestObserveAndOffRefuseNothingAndSetNoDeadline(t *testing.T) {
	for _, mode := range []admission.Mode{admission.Observe, admission.Off} {
		ctrl := servetest.Controller(t, 1)
		servetest.Occupy(t, ctrl)
		servetest.Change(t, ctrl, func(c *admission.Config) { c.Mode = mode })
		ctx := handlerContext(ctrl, httpmw.Config{}, "X-Request-Timeout-Ms", "0")
		require.NotNil(t, ctx, mode)
		_, limited := ctx.Deadline()
		assert.False(t, limited, mode)
		assert.NoError(t, ctx.Err(), mode)
	}
}

func TestNoProofAfterAnAttemptThatTheCallerDidNotSee(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	defer ctrl.RefuseAll(admission.QueueFull)()
	s := plainHTTP1.guard(t, ctrl, mustNotRun(t))
	for header, proof := range map[[2]string]string{
		{"X-Request-Attempt", "2"}:          "queue_full",
		{"X-Envoy-Attempt-Count", "1"}:      "queue_full",
		{"X-Envoy-Attempt-Count", "2"}:      "",
		{"Grpc-Previous-Rpc-Attempts", "1"}: "",
	} {
		got := s.get("/", header[:]...)
		assert.Equal(t, http.StatusServiceUnavailable, got.StatusCode)
		assert.Equal(t, proof, got.Header.Get("X-Admission-Refused"), header)
	}
}

func TestAHandlerCannotSendTheProof(t *testing.T) {
	const proof = "X-Admission-Refused"
	grpcProof := base64.RawStdEncoding.EncodeToString([]byte("\x08\x0e" + wire.RefusedDomain))
	handlers := map[string]http.HandlerFunc{
		"no write":   func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(proof, "cpu") },
		"lower case": func(w http.ResponseWriter, _ *http.Request) { w.Header()["x-admission-refused"] = []string{"cpu"} },
		"status": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(proof, "cpu")
			w.WriteHeader(http.StatusServiceUnavailable)
		},
		"write": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(proof, "cpu")
			_, _ = io.WriteString(w, "charged")
		},
		"flush": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(proof, "cpu")
			_ = http.NewResponseController(w).Flush()
		},
		"early hints": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(proof, "cpu")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Del(proof)
		},
		"declared trailer": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", proof+", Checksum")
			w.(http.Flusher).Flush()
			w.Header().Set("Checksum", "1")
			w.Header().Set(proof, "cpu")
		},
		"undeclared trailer": func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			w.Header().Set(http.TrailerPrefix+proof, "cpu")
		},
		"gRPC status": func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Grpc-Status-Details-Bin", grpcProof) },
	}
	eachFlavor(t, func(t *testing.T, f flavor) {
		mux := http.NewServeMux()
		mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { handlers[r.URL.Query().Get("case")](w, r) })
		bare, guarded := f.start(t, mux), f.guard(t, servetest.Controller(t, 0), mux.ServeHTTP)
		proves := func(s site, path, name string) bool {
			var early string
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
				Got1xxResponse: func(_ int, h textproto.MIMEHeader) error { early = h.Get(proof); return nil },
			})
			got := s.await(s.begin(ctx, "GET "+path+"?case="+url.QueryEscape(name), nil))
			return early+got.Header.Get(proof)+got.Trailer.Get(proof)+got.Header.Get("Grpc-Status-Details-Bin") != ""
		}
		for name := range handlers {
			assert.True(t, proves(bare, "/", name), "control: %s", name)
			assert.False(t, proves(guarded, "/", name), name)
			assert.False(t, proves(guarded, "/healthz", name), "exempt: %s", name)
		}
	})
}

func TestADependencysRefusalIsNotPassedOnAsOurOwn(t *testing.T) {
	ctrl := servetest.Controller(t, 0)
	defer ctrl.RefuseAll(admission.CPU)()
	target, err := url.Parse(plainHTTP1.guard(t, ctrl, mustNotRun(t)).URL)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)

	assert.Equal(t, "cpu", plainHTTP1.start(t, proxy).get("/").Header.Get("X-Admission-Refused"), "control")
	got := plainHTTP1.guard(t, servetest.Controller(t, 0), proxy.ServeHTTP).get("/")
	assert.Equal(t, http.StatusServiceUnavailable, got.StatusCode)
	assert.Empty(t, got.Header.Get("X-Admission-Refused"))
}

func TestOnlyTrustedCallersGetALoadReportAndNeverAHandlers(t *testing.T) {
	const name, forwarded = "Endpoint-Load-Metrics", "TEXT eps=9"
	eachFlavor(t, func(t *testing.T, f flavor) {
		ctrl := servetest.Controller(t, 0)
		reports := func(config httpmw.Config, path string) []string {
			got := f.start(t, httpmw.New(ctrl, config)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/forward" {
					w.Header().Add(name, forwarded)
					w.Header().Add(name+"-Json", "{}")
					fmt.Fprint(w, "body")
				}
			}))).get(path)
			return append(got.Header[name], got.Header[name+"-Json"]...)
		}
		assert.Equal(t, []string{forwarded, "{}"}, reports(httpmw.Config{Trusted: trustAll}, "/forward"), "control")
		assert.Empty(t, reports(httpmw.Config{LoadReports: true}, "/forward"))
		for _, path := range []string{"/", "/forward", "/refused"} {
			if path == "/refused" {
				defer ctrl.RefuseAll(admission.QueueFull)()
			}
			assert.Regexp(t, `^\[TEXT application_utilization=[0-9.]+, rps_fractional=[0-9.]+, eps=[0-9.]+]$`,
				fmt.Sprint(reports(httpmw.Config{LoadReports: true, Trusted: trustAll}, path)), path)
		}
	})
}

func TestProbesPassAFullServer(t *testing.T) {
	eachFlavor(t, func(t *testing.T, f flavor) {
		ctrl := servetest.Controller(t, 1)
		servetest.Saturate(t, ctrl)
		check := func(config httpmw.Config, want map[string]int) {
			s := f.start(t, httpmw.New(ctrl, config)(http.HandlerFunc(doNothing)))
			for line, status := range want {
				assert.Equal(t, status, s.await(s.begin(t.Context(), line, nil)).StatusCode, line)
			}
		}
		check(httpmw.Config{}, map[string]int{
			"GET /healthz": 200, "HEAD /readyz": 200, "GET /livez?verbose": 200,
			"POST /healthz": 503, "GET /healthz/../pay": 503, "GET /healthzz": 503,
		})
		check(httpmw.Config{
			ProbePaths: []string{"/ping"},
			Exempt:     func(r *http.Request) bool { return r.URL.Path == "/metrics" },
		}, map[string]int{"GET /ping": 200, "GET /metrics": 200, "GET /healthz": 503})
		check(httpmw.Config{ProbePaths: []string{}}, map[string]int{"GET /healthz": 503})
		assert.Equal(t, map[string]int{"queue_full": 5}, servetest.Tally(ctrl), "probes are not counted")
	})
}

func TestReadinessFailsOnShutdownAndNotOnOverload(t *testing.T) {
	ctrl := servetest.Controller(t, 1)
	s := plainHTTP1.guard(t, ctrl, httpmw.Readiness(ctrl).ServeHTTP)
	servetest.Saturate(t, ctrl)
	assert.Equal(t, http.StatusOK, s.get("/readyz").StatusCode)
	require.NoError(t, ctrl.Shutdown(t.Context(), 0))
	assert.Equal(t, http.StatusServiceUnavailable, s.get("/readyz").StatusCode)
}
