package grpcmw

import (
	"context"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/proto"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/decision"
	"github.com/headgate-go/headgate/internal/serve"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

// Config says how calls are described to the controller. The zero value is safe
// on a public port. A method is a full name, such as "/bank.Ledger/Authorize".
//
// The functions may run twice for a call: in the tap, and in the interceptor.
// The tap comes before every interceptor and holds up its whole connection, so
// they must not block, and can rely only on the peer, the metadata and what
// Config.Tap put in the context. If they need the work of an earlier
// interceptor, install [UnaryServerInterceptor] and [StreamServerInterceptor]
// in place of [ServerOptions].
type Config struct {
	// Trusted says whether the sender's metadata may raise the call's priority,
	// set its cohort, date it or mark it as a retry. By default nobody's may: an
	// untrusted caller can only lower its own priority or shorten its own deadline,
	// and its other claims are removed from the handler's metadata.
	Trusted func(context.Context) bool
	// Priority gives the level of a call that has no priority metadata, which is
	// also the most that an untrusted caller can ask for. The default is the level in the
	// call's context: Normal, unless something before has set one.
	Priority func(ctx context.Context, method string) priority.Level
	// Route names the kind of call, from a small set. The default is the method.
	Route func(ctx context.Context, method string) string
	// Group names the bottleneck that the call meets; each group has its own
	// limit and queue. By default there is one group.
	Group func(ctx context.Context, method string) string
	// Tenant names on whose behalf the call is made, so that the heaviest tenant
	// is refused first. It must rest on verified identity.
	Tenant func(ctx context.Context, method string) string
	// User names the person behind a call that starts a task, so that under
	// overload they are served or refused consistently, for 30 s at a time, here
	// and further down. It must rest on verified identity. By default, or for "",
	// each call takes its own chance.
	User func(ctx context.Context, method string) string
	// Exempt picks calls, besides those of grpc.health.v1.Health, that bypass
	// admission: they take no slot, are never refused and are not counted.
	Exempt func(ctx context.Context, method string) bool
	// ResourceExhausted answers every refusal with RESOURCE_EXHAUSTED in place of
	// UNAVAILABLE, for proxies that eject a server for the latter.
	ResourceExhausted bool
	// LoadReports adds an ORCA load report to the trailers of Trusted callers, so
	// that a balancer such as weighted_round_robin can weigh replicas by their
	// capacity. Do not combine it with package orca: two reports void each other.
	LoadReports bool
	// Tap is the application's own tap, which runs before Headgate's. It goes
	// here because a server can have only one [grpc.InTapHandle].
	Tap tap.ServerInHandle
	// OnDecision is called when a call has been admitted or refused, before its
	// handler runs. It must not block. Use it to annotate a span.
	OnDecision func(context.Context, decision.Record)
}

// ServerOptions returns the options that put a server behind ctrl: both
// interceptors and the tap. Interceptors chained by earlier options, such as
// tracing and panic recovery, run outside admission; those chained by later
// ones, such as authentication, run inside. grpc-go runs one that is set with
// [grpc.UnaryInterceptor] or [grpc.StreamInterceptor] before any chain.
func ServerOptions(ctrl *admission.Controller, config Config) []grpc.ServerOption {
	g := newGuard(ctrl, config)
	return []grpc.ServerOption{
		grpc.InTapHandle(g.tap),
		grpc.ChainUnaryInterceptor(g.unary),
		grpc.ChainStreamInterceptor(g.stream),
	}
}

// UnaryServerInterceptor returns the part of [ServerOptions] that admits unary
// calls. By itself it refuses a call only after its message has been decoded.
func UnaryServerInterceptor(ctrl *admission.Controller, config Config) grpc.UnaryServerInterceptor {
	return newGuard(ctrl, config).unary
}

// StreamServerInterceptor returns the part of [ServerOptions] that admits streams.
func StreamServerInterceptor(ctrl *admission.Controller, config Config) grpc.StreamServerInterceptor {
	return newGuard(ctrl, config).stream
}

// Tap returns the part of [ServerOptions] that refuses a call before its
// message is read, for [grpc.InTapHandle]. It never waits and takes no slot, so
// it protects nothing without the interceptors.
func Tap(ctrl *admission.Controller, config Config) tap.ServerInHandle {
	return newGuard(ctrl, config).tap
}

type guard struct {
	config   Config
	ctrl     *admission.Controller
	admitter *serve.Admitter
	load     *serve.LoadReporter // nil without LoadReports
}

func newGuard(ctrl *admission.Controller, config Config) *guard {
	admitter := serve.NewAdmitter(ctrl)
	admitter.OnDecision = config.OnDecision
	g := &guard{config: config, ctrl: ctrl, admitter: admitter}
	if config.LoadReports {
		g.load = serve.NewLoadReporter(ctrl)
	}
	return g
}

func (g *guard) trusts(ctx context.Context) bool {
	return g.config.Trusted != nil && g.config.Trusted(ctx)
}

// reportLoad runs as a call ends, when the report is freshest.
func (g *guard) reportLoad(ctx context.Context) {
	if g.load != nil && g.trusts(ctx) {
		_ = grpc.SetTrailer(ctx, metadata.MD{serve.LoadTrailer: g.load.Report().Binary}) // fails only if the caller has left
	}
}

func (g *guard) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	defer g.reportLoad(ctx)
	call := new(serve.Call)
	m := method{name: info.FullMethod, known: true}
	knownMethods.add(m)
	if trailer, err := g.admit(ctx, m, request, call); err != nil {
		_ = grpc.SetTrailer(ctx, trailer) // fails only if the caller has left
		return nil, err
	}
	// A panic passes through untouched, with its stack, as a failure.
	outcome := admission.Failed
	defer func() { call.End(outcome) }()
	reply, err := handler(call, request)
	outcome = outcomeOf(err)
	sendCutoff(ctx, call.Cutoff(outcome == admission.Failed))
	return reply, withoutProof(ctx, err)
}

func sendCutoff(ctx context.Context, cutoff priority.Cohort) {
	if cutoff != 0 {
		_ = grpc.SetTrailer(ctx, metadata.MD{cutoffName: wire.CohortValues(cutoff)}) // fails only if the caller has left
	}
}

// admit gets the call a slot, or returns the refusal and its trailer. A stream has
// no message yet.
func (g *guard) admit(ctx context.Context, m method, message any, call *serve.Call) (metadata.MD, error) {
	md := incomingMetadata(ctx)
	request, parent := g.readClaims(ctx, m.name, md), ctx
	if request.HasIgnoredClaims() {
		parent = metadata.NewIncomingContext(ctx, request.WithoutIgnoredClaims(md))
	}
	if g.exempt(ctx, m.name) {
		call.Exempt(parent)
		return nil, nil
	}
	g.describe(ctx, m, &request)
	// Measuring a message takes time, and matters only if it may have to wait.
	if decoded, ok := message.(proto.Message); ok && g.ctrl.Strained() {
		request.Size, request.Buffered = int64(proto.Size(decoded)), true
	}
	if err := g.admitter.Admit(ctx, parent, &request, call, nil); err != nil {
		refusal := request.Refusal(err, g.config.ResourceExhausted)
		sendCutoff(ctx, refusal.Cutoff)
		answer := answerTo(refusal)
		return answer.trailer(ctx, request.Deadline), answer.err
	}
	return nil, nil
}

func (g *guard) exempt(ctx context.Context, method string) bool {
	return strings.HasPrefix(method, "/grpc.health.v1.Health/") || (g.config.Exempt != nil && g.config.Exempt(ctx, method))
}

func (g *guard) readClaims(ctx context.Context, method string, md metadata.MD) serve.Request {
	c := &g.config
	var level priority.Level
	if c.Priority != nil {
		level = c.Priority(ctx, method)
	} else {
		level = priority.FromContext(ctx)
	}
	claims := wire.ReadClaims(md)
	claims.ContextDeadline = isCallersDeadline(ctx)
	return serve.NewRequest(claims, level, 0, func() bool { return g.trusts(ctx) })
}

// isCallersDeadline reports whether ctx has a deadline that no outer interceptor
// has set.
func isCallersDeadline(ctx context.Context) bool {
	due, ok := ctx.Deadline()
	if !ok {
		return false
	}
	if stream, ok := grpc.ServerTransportStreamFromContext(ctx).(interface{ Context() context.Context }); ok {
		callers, _ := stream.Context().Deadline()
		return due.Equal(callers)
	}
	return true
}

// describe adds to r what the server itself knows of the call.
func (g *guard) describe(ctx context.Context, m method, r *serve.Request) {
	c := &g.config
	backdate(ctx, r)
	r.Stream = m.stream
	if c.Route != nil {
		r.Route = c.Route(ctx, m.name)
	} else if m.known {
		r.Route = m.name
	}
	if c.Group != nil {
		r.Group = c.Group(ctx, m.name)
	}
	if c.Tenant != nil {
		r.Tenant = c.Tenant(ctx, m.name)
	}
	if c.User != nil {
		r.SetUser(func() string { return c.User(ctx, m.name) })
	}
}
