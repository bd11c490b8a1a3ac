package httpmw

import (
	"context"
	"net/http"
	"slices"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/decision"
	"github.com/headgate-go/headgate/internal/serve"
	"github.com/headgate-go/headgate/priority"
)

// Config says how requests are described to the controller. The zero value is
// safe on a public port. The functions run before admission, for refused
// requests too, so they must be quick and must not read the body.
type Config struct {
	// Trusted says whether the sender's headers may raise the request's priority,
	// set its cohort, date it or mark it as a retry. By default nobody's may: an
	// untrusted caller can only lower its own priority or shorten its own deadline,
	// and its other claims are removed from the handler's request.
	Trusted func(*http.Request) bool
	// Priority gives the level of a request that has no priority header, which
	// is also the most that an untrusted caller can ask for. The default is the
	// level in the request's context: Normal, unless outer middleware set one.
	Priority func(*http.Request) priority.Level
	// Route names the kind of request, from a small set: a pattern, never a raw
	// path. The default is the matching pattern of the [http.ServeMux] directly
	// inside the middleware, or else of the one outside it. Where there is none,
	// or it matches a whole subtree, the default is the method and the shape of
	// the path, such as "GET /accounts/*".
	Route func(*http.Request) string
	// Group names the bottleneck that the request meets; each group has its own
	// limit and queue. By default there is one group.
	Group func(*http.Request) string
	// Tenant names on whose behalf the request is made, so that the heaviest
	// tenant is refused first. It must rest on verified identity.
	Tenant func(*http.Request) string
	// User names the person behind a request that starts a task, so that under
	// overload they are served or refused consistently, for 30 s at a time, here
	// and further down. It must rest on verified identity. By default, or for "",
	// each request takes its own chance.
	User func(*http.Request) string
	// Exempt picks requests, besides the probes, that bypass admission: they
	// take no slot, are never refused and are not counted.
	Exempt func(*http.Request) bool
	// ProbePaths are the exact paths on which GET and HEAD are exempt. Nil means
	// /healthz, /livez, /readyz, /health and /ready; an empty slice means none.
	ProbePaths []string
	// TooManyRequests answers every refusal with 429 in place of 503 or 504, for
	// proxies that eject a server for its 5xx answers.
	TooManyRequests bool
	// LoadReports adds an ORCA load report to the answers to Trusted callers, in
	// the header Endpoint-Load-Metrics, so that a balancer can weigh replicas by
	// their capacity. A report that a handler sets or forwards is removed.
	LoadReports bool
	// OnDecision is called when a request has been admitted or refused, before its
	// handler runs. It must not block. Use it to annotate a span.
	OnDecision func(context.Context, decision.Record)
}

func (c *Config) trusts(r *http.Request) bool { return c.Trusted != nil && c.Trusted(r) }

// New returns middleware that runs a request only once ctrl has admitted it.
// Put it inside tracing and panic recovery, and before authentication.
func New(ctrl *admission.Controller, config Config) func(http.Handler) http.Handler {
	admitter, shapes := serve.NewAdmitter(ctrl), newShapeTable()
	admitter.OnDecision = config.OnDecision
	config.ProbePaths = slices.Clone(config.ProbePaths)
	if config.ProbePaths == nil {
		config.ProbePaths = []string{"/healthz", "/livez", "/readyz", "/health", "/ready"}
	}
	var load *serve.LoadReporter
	if config.LoadReports {
		load = serve.NewLoadReporter(ctrl)
	}
	return func(next http.Handler) http.Handler {
		mux, _ := next.(*http.ServeMux)
		return &middleware{config: &config, ctrl: ctrl, admitter: admitter, shapes: shapes, load: load, next: next, mux: mux}
	}
}

type middleware struct {
	config   *Config
	ctrl     *admission.Controller
	admitter *serve.Admitter
	shapes   *shapeTable
	load     *serve.LoadReporter // nil without LoadReports
	next     http.Handler
	mux      *http.ServeMux // next, if it is one
}

// exchange is all the state of one request, in one allocation. It is not
// pooled, because a handler's goroutines may keep its context or its body.
type exchange struct {
	writer
	// request is the handler's copy. net/http inspects the Body of the original.
	request http.Request
	wait    waitContext
	shape   candidate // set if the request has no route yet
}

// newExchange keeps its copy of the request out of the frame of ServeHTTP, which
// stays on the stack under the handler.
//
//go:noinline
func newExchange(w http.ResponseWriter, r *http.Request) *exchange {
	x := new(exchange)
	x.inner = w
	x.request = *r.WithContext(&x.call)
	if r.Body != nil && r.Body != http.NoBody {
		x.body.source, x.body.call = r.Body, &x.call
		x.request.Body = &x.body
	}
	return x
}

func (m *middleware) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := newExchange(w, r)
	if m.load != nil {
		if x.load = noLoadReport; m.config.trusts(r) {
			x.load = m.load.Report()
		}
	}
	next := m.admit(x, r)
	if next == nil {
		return
	}

	// A panic passes through untouched, with its stack, as a failure.
	outcome := admission.Failed
	defer func() {
		x.call.End(outcome)
		if x.shape != 0 && outcome == admission.Declined {
			m.shapes.declined(x.shape)
		}
		x.editHeader() // for trailers, and for what a recovery handler will send
		x.body.stopReadingAhead(w)
		// Outer middleware reads the pattern from its own request, and net/http
		// removes the form's temporary files through it.
		if r.Pattern != x.request.Pattern {
			r.Pattern = x.request.Pattern
		}
		if r.MultipartForm != x.request.MultipartForm {
			r.MultipartForm = x.request.MultipartForm
		}
	}()
	next.ServeHTTP(x.withAbilities(), &x.request)
	outcome = x.outcome()
}

// MarkStream tells the middleware that the request which ctx belongs to answers
// with a stream of messages, as a connect-go or NDJSON stream does. Like a gRPC
// stream, it then holds its slot until its first flush or for a second of
// silence, and the time to that flush is its latency. A text/event-stream answer
// needs no mark, unless it can stay silent for long before its first flush.
func MarkStream(ctx context.Context) {
	if call := serve.CallFrom(ctx); call != nil {
		call.MarkStream()
	}
}

// Readiness returns a handler for a readiness probe. It answers 200 until ctrl
// starts to shut down, and 503 from then on. Overload does not fail it: taking
// a busy replica out of service would only move its load to the others.
func Readiness(ctrl *admission.Controller) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		if !ctrl.Ready() {
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = w.Write([]byte("ready\n"))
	})
}
