package engine

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

// connected returns pods with no schedule, so that a starved machine cannot
// change what is sent.
func connected(t *testing.T, plan Plan) *pods {
	t.Helper()
	f, err := tryConnect(t, plan)
	require.NoError(t, err)
	t.Cleanup(f.close)
	return f
}

func tryConnect(t *testing.T, plan Plan) (*pods, error) {
	plan.Pods = max(plan.Pods, 1)
	if plan.Timeout == 0 {
		plan.Timeout = time.Minute
	}
	plan, target, err := plan.resolve()
	require.NoError(t, err)
	return connect(t.Context(), &plan, target)
}

func performOne(t *testing.T, f *pods, request int) Outcome {
	return f.perform(t.Context(), &call{job: job{request: request}})
}

func serveHTTP(t *testing.T, secure bool, handler http.HandlerFunc) (*httptest.Server, *tls.Config) {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(server.Close)
	if secure {
		server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
		server.StartTLS()
		return server, server.Client().Transport.(*http.Transport).TLSClientConfig
	}
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	return server, nil
}

func eachHTTP(t *testing.T, test func(t *testing.T, protocol Protocol, secure bool)) {
	for _, protocol := range []Protocol{HTTP1, HTTP2} {
		for _, secure := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s tls=%t", protocol, secure), func(t *testing.T) { test(t, protocol, secure) })
		}
	}
}

func TestHTTPRetryResendsTheSameRequest(t *testing.T) {
	eachHTTP(t, func(t *testing.T, protocol Protocol, secure bool) {
		body := strings.Repeat("x", 3*maxCopiedBody)
		seen := make(chan *http.Request, 4)
		server, config := serveHTTP(t, secure, func(w http.ResponseWriter, r *http.Request) {
			got, _ := io.ReadAll(r.Body)
			assert.Equal(t, body, string(got))
			seen <- r
			if r.Header.Get(wire.Attempt) == "" {
				w.Header().Set(wire.Refused, "queue_full")
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		})
		f := connected(t, Plan{Target: server.URL + "/v1/", TLS: config, Protocol: protocol, Callers: Immediate, Requests: []Request{
			{Path: "/pay?a=b c", Body: []byte(body), Keyed: true, Priority: priority.Critical, Header: http.Header{"x-team": {"é"}}},
		}})
		c := new(call)
		require.Equal(t, Outcome("ok"), f.perform(t.Context(), c))
		assert.Equal(t, Outcome("refused:queue_full"), c.attempts[0].outcome)

		first, second := <-seen, <-seen
		assert.Equal(t, "POST /v1/pay?a=b%20c", first.Method+" "+first.RequestURI)
		assert.Equal(t, protocol == HTTP2, first.ProtoMajor == 2)
		assert.Equal(t, first.RemoteAddr, second.RemoteAddr)
		assert.Equal(t, "2", second.Header.Get(wire.Attempt))
		for name, want := range map[string]string{wire.IdempotencyKey: c.key, wire.Priority: "critical", wire.Timeout: "60000", "X-Team": "é"} {
			assert.Equal(t, want, first.Header.Get(name))
			assert.Equal(t, want, second.Header.Get(name))
		}
	})
}

func TestHTTPOutcomes(t *testing.T) {
	eachHTTP(t, func(t *testing.T, protocol Protocol, secure bool) {
		server, config := serveHTTP(t, secure, func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/chunks":
				w.WriteHeader(http.StatusEarlyHints)
				_, _ = w.Write(make([]byte, 2*maxResponseHead))
			case "/close":
				w.Header().Set("Connection", "close")
			case "/limited":
				w.WriteHeader(http.StatusTooManyRequests)
			case "/odd":
				w.Header().Set(wire.Refused, "<script>")
				w.WriteHeader(http.StatusServiceUnavailable)
			case "/broken":
				w.WriteHeader(http.StatusInternalServerError)
			case "/cut":
				_, _ = w.Write(make([]byte, 1<<16))
				panic(http.ErrAbortHandler)
			default:
				http.NotFound(w, r)
			}
		})
		requests := []Request{{Path: "chunks"}, {Path: "chunks", Method: "head"}, {Path: "limited"}, {Path: "odd"}, {Path: "broken"}, {Path: "missing"}, {Path: "cut"}, {Path: "close"}}
		f := connected(t, Plan{Target: server.URL, TLS: config, Protocol: protocol, Requests: requests})
		for i, want := range []string{"ok", "ok", "refused:http_429", "refused:other", "failed:http_500", "declined:http_404", "failed:", "ok"} {
			assert.Contains(t, performOne(t, f, i), want, requests[i].Path)
		}
	})
}

func TestTimeoutIsSeenByTheServer(t *testing.T) {
	eachHTTP(t, func(t *testing.T, protocol Protocol, secure bool) {
		left := make(chan struct{})
		leave := sync.OnceFunc(func() { close(left) })
		server, config := serveHTTP(t, secure, func(_ http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			leave()
		})
		f := connected(t, Plan{Target: server.URL, TLS: config, Protocol: protocol, Timeout: 50 * time.Millisecond, Requests: []Request{{}}})
		for {
			require.Equal(t, Outcome("timeout"), performOne(t, f, 0))
			select {
			case <-left:
				return
			case <-time.After(time.Second): // on a starved machine it timed out unsent
			}
		}
	})
}

func TestCancelEndsAttemptsInFlight(t *testing.T) {
	eachHTTP(t, func(t *testing.T, protocol Protocol, secure bool) {
		ctx, cancel := context.WithCancel(t.Context())
		server, config := serveHTTP(t, secure, func(_ http.ResponseWriter, r *http.Request) {
			cancel()
			<-r.Context().Done()
		})
		result, err := Run(ctx, Plan{Target: server.URL, TLS: config, Protocol: protocol, Pods: 1, Timeout: time.Hour, Requests: []Request{{}}, Stages: steady(20, time.Hour)})
		require.NoError(t, err)
		assert.True(t, result.Interrupted)
		assert.Positive(t, result.Total().Requests.Sum().Count(Interrupted))
		assert.Empty(t, result.Errors)
	})
}

func TestUntrustedCertificateIsAnErrorBeforeTheRun(t *testing.T) {
	server, _ := serveHTTP(t, true, func(http.ResponseWriter, *http.Request) {})
	for _, protocol := range []Protocol{HTTP1, HTTP2, GRPC} {
		_, err := tryConnect(t, Plan{Target: server.URL, Protocol: protocol, Requests: []Request{{Path: checkMethod, Encoded: true}}})
		assert.ErrorContains(t, err, "certificate", protocol)
	}
}

func TestCapacity(t *testing.T) {
	var served atomic.Int64
	server, _ := serveHTTP(t, false, func(w http.ResponseWriter, r *http.Request) {
		if served.Add(1); r.URL.Path == "/private" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	rate, err := Capacity(t.Context(), Plan{Target: server.URL, Requests: []Request{{}}}, 2, 800*time.Millisecond)
	require.NoError(t, err)
	assert.LessOrEqual(t, rate*0.6, float64(served.Load()))

	_, err = Capacity(t.Context(), Plan{Target: server.URL, Requests: []Request{{Path: "/private"}}}, 0, 400*time.Millisecond)
	assert.ErrorContains(t, err, "declined:http_401")
}

// healthServer answers according to the name of the service that is asked about.
type healthServer struct {
	grpc_health_v1.UnimplementedHealthServer
	seen chan metadata.MD
}

func (h healthServer) Check(ctx context.Context, r *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	switch r.GetService() {
	case "café":
		md, _ := metadata.FromIncomingContext(ctx)
		h.seen <- md
		return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING}, nil
	case "shed":
		s, _ := status.New(codes.Unavailable, "shed").WithDetails(&errdetails.ErrorInfo{Domain: wire.RefusedDomain, Reason: "cpu"})
		return nil, s.Err()
	}
	return nil, status.Error(codes.NotFound, "no such service")
}

func (healthServer) Watch(_ *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	for range 3 {
		if err := stream.Send(new(grpc_health_v1.HealthCheckResponse)); err != nil {
			return err
		}
	}
	return status.Error(codes.DataLoss, "at the very end")
}

func serveGRPC(t *testing.T, reflect bool) (string, chan metadata.MD) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server, seen := grpc.NewServer(), make(chan metadata.MD, 4)
	grpc_health_v1.RegisterHealthServer(server, healthServer{seen: seen})
	if reflect {
		reflection.Register(server)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String(), seen
}

const checkMethod = "grpc.health.v1.Health/Check"

func TestGRPCOutcomes(t *testing.T) {
	address, seen := serveGRPC(t, true)
	f := connected(t, Plan{Target: address, Protocol: GRPC, Requests: []Request{
		{Path: checkMethod, Body: []byte("\ufeff{\"service\": \"café\"}\r\n"), Keyed: true, Priority: priority.Low, Header: http.Header{"Authorization": {"Bearer t"}}},
		{Path: "/" + checkMethod, Body: []byte("\x0a\x04shed"), Encoded: true},
		{Path: "grpc.health.v1.Health.Check"},
		{Path: "grpc.health.v1.Health/Watch"},
	}})
	for i, want := range []Outcome{"ok", "refused:cpu", "declined:grpc_NotFound", "failed:grpc_DataLoss"} {
		assert.Equal(t, want, performOne(t, f, i))
	}
	md := <-seen
	assert.Equal(t, []string{"low"}, md.Get(wire.Priority))
	assert.Equal(t, []string{"Bearer t"}, md.Get("authorization"))
	assert.Len(t, md.Get(wire.IdempotencyKey), 1)
}

func TestGRPCMistakesAreErrorsBeforeTheRun(t *testing.T) {
	reflecting, _ := serveGRPC(t, true)
	silent, _ := serveGRPC(t, false)
	notGRPC := httptest.NewServer(http.NotFoundHandler())
	defer notGRPC.Close()
	for want, plan := range map[string]Plan{
		`no service "a.B"; it has ["grpc.`:   {Target: reflecting, Requests: []Request{{Path: "a.B/C"}}},
		`no method "Czech"; it has ["Check"`: {Target: reflecting, Requests: []Request{{Path: "grpc.health.v1.Health/Czech"}}},
		`unknown field "servise"`:            {Target: reflecting, Requests: []Request{{Path: checkMethod, Body: []byte(`{"servise": ""}`)}}},
		"offers no gRPC reflection":          {Target: silent, Requests: []Request{{Path: checkMethod}}},
		"no gRPC handshake":                  {Target: notGRPC.URL, Requests: []Request{{Path: checkMethod, Encoded: true}}},
	} {
		plan.Protocol = GRPC
		_, err := tryConnect(t, plan)
		assert.ErrorContains(t, err, want)
	}
}

func TestAnUploadThatIsRefusedUnreadIsARefusal(t *testing.T) {
	for _, secure := range []bool{false, true} {
		release := make(chan struct{})
		server, config := serveHTTP(t, secure, func(w http.ResponseWriter, _ *http.Request) {
			// The server answers, and then neither reads nor hangs up.
			conn, _, err := http.NewResponseController(w).Hijack()
			if assert.NoError(t, err) {
				_, _ = io.WriteString(conn, "HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n"+wire.Refused+": cpu\r\n\r\n")
				<-release
				conn.Close()
			}
		})
		p := connected(t, Plan{Target: server.URL, TLS: config, Requests: []Request{{Body: make([]byte, 16<<20)}}})
		for range 2 { // the second needs a new connection
			assert.Equal(t, Outcome("refused:cpu"), performOne(t, p, 0))
		}
		close(release)
	}
}

func TestLoadIsSpreadOverTheAddressesOfAName(t *testing.T) {
	var served sync.Map
	server := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		served.Store(r.Context().Value(http.LocalAddrContextKey).(net.Addr).String(), r.Host)
	})}
	defer server.Close()
	port := "0"
	for _, ip := range []string{"127.0.0.1", "127.0.0.2"} {
		listener, err := net.Listen("tcp", ip+":"+port)
		if err != nil {
			t.Skipf("no second loopback address: %v", err)
		}
		_, port, _ = net.SplitHostPort(listener.Addr().String())
		go func() { _ = server.Serve(listener) }()
	}
	p := connected(t, Plan{Target: "shop.test:" + port, Pods: 2, Requests: []Request{{}}, lookup: func(context.Context, string) ([]string, error) {
		return []string{"127.0.0.3", "127.0.0.1", "127.0.0.2"}, nil
	}})
	for pod := range 2 {
		require.Equal(t, Outcome("ok"), p.perform(t.Context(), &call{job: job{pod: pod}}))
	}
	for _, ip := range []string{"127.0.0.1", "127.0.0.2"} {
		host, _ := served.Load(ip + ":" + port)
		assert.Equal(t, "shop.test:"+port, host, ip)
	}
	assert.Equal(t, []string{"127.0.0.3:" + port}, p.dialer.unanswered)
}

func TestTheHostHeaderNamesTheServer(t *testing.T) {
	seen := make(chan string, 1)
	server, config := serveHTTP(t, true, func(_ http.ResponseWriter, r *http.Request) { seen <- r.TLS.ServerName + " " + r.Host })
	for _, protocol := range []Protocol{HTTP1, HTTP2, GRPC} {
		request := Request{Path: checkMethod, Encoded: true, Header: http.Header{"Host": {"example.com:8443"}}}
		performOne(t, connected(t, Plan{Target: server.URL, TLS: config, Protocol: protocol, Requests: []Request{request}}), 0)
		assert.Equal(t, "example.com example.com:8443", <-seen, protocol)
	}
}

func TestGRPCMetadata(t *testing.T) {
	address, seen := serveGRPC(t, true)
	header := http.Header{"Host": {"shop.test"}, "Trace-Bin": {"AAH/"}, "User-Agent": {"mine"}, "X-Id": {"id-${seq()}"}}
	p := connected(t, Plan{Target: "ann:pw@" + address, Protocol: GRPC, Requests: []Request{{Path: checkMethod, Body: []byte(`{"service":"café"}`), Header: header}}})
	require.Equal(t, Outcome("ok"), p.perform(t.Context(), &call{job: job{sequence: 7}}))
	md := <-seen
	for key, want := range map[string]string{":authority": "shop.test", "trace-bin": "\x00\x01\xff", "x-id": "id-7", "authorization": "Basic YW5uOnB3"} {
		assert.Equal(t, []string{want}, md[key])
	}
	assert.Contains(t, md["user-agent"][0], "mine")
}

func TestAHiddenTimeoutIsNotSent(t *testing.T) {
	seen := make(chan string, 1)
	server, config := serveHTTP(t, true, func(_ http.ResponseWriter, r *http.Request) {
		seen <- r.Header.Get(wire.Timeout) + r.Header.Get("Grpc-Timeout")
	})
	for _, protocol := range []Protocol{HTTP1, HTTP2, GRPC} {
		for _, hide := range []bool{false, true} {
			performOne(t, connected(t, Plan{Target: server.URL, TLS: config, Protocol: protocol, HideTimeout: hide, Requests: []Request{{Path: checkMethod, Encoded: true}}}), 0)
			assert.Equal(t, hide, <-seen == "", protocol)
		}
	}
}

func TestExpectedAnswers(t *testing.T) {
	check := func(plan Plan, cases map[Outcome]Request) {
		for want, request := range cases {
			plan.Requests, plan.Callers = []Request{request}, Immediate
			c := new(call)
			assert.Equal(t, want, connected(t, plan).perform(t.Context(), c), plan.Protocol)
			assert.Len(t, c.attempts, 1)
		}
	}
	server, _ := serveHTTP(t, false, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/missing" {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, "a café")
	})
	for _, protocol := range []Protocol{HTTP1, HTTP2} {
		check(Plan{Target: server.URL, Protocol: protocol}, map[Outcome]Request{
			"ok":                  {ExpectStatus: []int{201, 200}, ExpectText: "café"},
			"ok:http_404":         {Path: "missing", ExpectStatus: []int{404}},
			"declined:http_404":   {Path: "missing", ExpectStatus: []int{200}, ExpectText: "tea"},
			"unexpected:http_200": {ExpectStatus: []int{201}},
			"unexpected:text":     {ExpectText: "tea"},
		})
	}
	address, _ := serveGRPC(t, true)
	body := []byte(`{"service":"café"}`)
	check(Plan{Target: address, Protocol: GRPC}, map[Outcome]Request{
		"ok":                 {Path: checkMethod, Body: body, ExpectText: `"status":"SERVING"`},
		"ok:grpc_NotFound":   {Path: checkMethod, ExpectStatus: []int{int(codes.NotFound)}, ExpectText: "no such service"},
		"unexpected:grpc_OK": {Path: checkMethod, Body: body, ExpectStatus: []int{int(codes.NotFound)}},
		"unexpected:text":    {Path: checkMethod, Body: body, ExpectText: "NOT_SERVING"},
	})
}

func TestGeneratedValues(t *testing.T) {
	eachHTTP(t, func(t *testing.T, protocol Protocol, secure bool) {
		seen := make(chan string, 2)
		server, config := serveHTTP(t, secure, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			seen <- r.RequestURI + " " + string(body)
			w.WriteHeader(http.StatusServiceUnavailable)
		})
		send := func(seed, sequence uint64) string {
			p := connected(t, Plan{Target: server.URL + "/${seq()}?a=1", TLS: config, Protocol: protocol, Seed: seed, Callers: Immediate, Retries: 1,
				Requests: []Request{{Path: "/x?n=${int(-3, -2)}", Body: []byte("${uuid()} $${uuid()}")}}})
			p.perform(t.Context(), &call{job: job{sequence: sequence}})
			first := <-seen
			assert.Equal(t, first, <-seen, "a retry is the same request")
			return first
		}
		assert.Regexp(t, `^/10/x\?a=1&n=-[23] [0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12} \$\{uuid\(\)\}$`, send(1, 10))
		assert.Equal(t, send(1, 1), send(1, 1))
		assert.NotEqual(t, send(1, 1), send(2, 1))
		assert.NotEqual(t, send(0, 1), send(0, 1), "without a seed, a second run creates new ids")
	})
}
