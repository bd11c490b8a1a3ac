package grpcmw

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

// DialOptions returns the options that put a connection's calls under the
// policy. They chain with your own interceptors, and turn off the retries of
// gRPC's service config, which would multiply the policy's and ignore its rules.
//
// A call is a [outbound.Write] unless it has idempotency-key metadata, its
// method has an idempotency_level in the .proto file, or [WithEffect] says
// otherwise. An error keeps its gRPC status, and unless it is a definite answer
// it also matches [outbound.ErrNotSent] or [outbound.ErrOutcomeUnknown].
func DialOptions(policy *outbound.Policy) []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(UnaryClientInterceptor(policy)),
		grpc.WithChainStreamInterceptor(StreamClientInterceptor(policy)),
		grpc.WithDisableRetry(),
	}
}

// UnaryClientInterceptor is the part of [DialOptions] for unary calls.
func UnaryClientInterceptor(policy *outbound.Policy) grpc.UnaryClientInterceptor {
	c := &client{policy: policy}
	return c.unary
}

// StreamClientInterceptor is the part of [DialOptions] for streams.
//
// The policy's timeout covers only the opening of a stream. After that only the
// caller's context ends it, and it keeps its place in the bulkhead until then.
// When only the server streams, one that fails before its response headers can
// be retried like a unary call.
func StreamClientInterceptor(policy *outbound.Policy) grpc.StreamClientInterceptor {
	c := &client{policy: policy}
	return c.stream
}

// WithEffect says what a call does, in place of what its metadata and its
// .proto file say.
func WithEffect(effect outbound.Effect) grpc.CallOption { return effectOption{effect: effect} }

type effectOption struct {
	grpc.EmptyCallOption
	effect outbound.Effect
}

type client struct {
	policy  *outbound.Policy
	effects sync.Map // from the names of registered methods to their outbound.Effect
}

func (c *client) unary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	md, _ := metadata.FromOutgoingContext(ctx)
	u := &unaryCall{client: c, ctx: ctx, md: md, method: method, request: request, reply: reply, conn: conn, invoke: invoke, opts: opts}
	call := outbound.Call{Effect: c.effectOf(method, md, opts), Target: u}
	if call.Effect != outbound.Write {
		call.Hedge = u.hedge()
	}
	return c.withStatus(c.policy.Run(ctx, call, func(plan outbound.Attempt) outbound.Result { return u.send(plan, reply, opts) }))
}

// unaryCall holds the arguments of a unary call.
type unaryCall struct {
	*client
	ctx            context.Context
	md             metadata.MD
	method         string
	request, reply any
	conn           *grpc.ClientConn
	invoke         grpc.UnaryInvoker
	opts           []grpc.CallOption
}

// Target implements [outbound.Target]. The replica is not known until the call is sent.
func (u *unaryCall) Target() string {
	if u.conn == nil {
		return u.method
	}
	return u.conn.Target() + u.method
}

// send makes one attempt.
func (u *unaryCall) send(plan outbound.Attempt, reply any, opts []grpc.CallOption) outbound.Result {
	ctx := u.ctx
	if !plan.Observe {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, plan.Due)
		defer cancel()
		plan.OnLoss(cancel)
	}
	a := &clientAttempt{internal: u.policy.Internal()}
	result := a.judge(u.invoke(u.outgoing(ctx, u.md, plan), u.method, u.request, reply, u.conn, a.watch(opts)...))
	if a.internal && a.finishes.Load() == 1 {
		result.Cutoff = wire.LowestCohort(a.trailer[cutoffName])
	}
	return result
}

var (
	clientKeyName      = strings.ToLower(wire.IdempotencyKey)
	clientPriorityName = strings.ToLower(wire.Priority)
	clientCohortName   = strings.ToLower(wire.Cohort)
	clientAttemptName  = strings.ToLower(wire.Attempt)
	hopNames           = strings.Fields(strings.ToLower(strings.Join(wire.HopHeaders[:], " ")))
)

// outgoing gives an attempt its metadata; md is the caller's. The time left
// travels as gRPC's own deadline.
func (c *client) outgoing(ctx context.Context, md metadata.MD, plan outbound.Attempt) context.Context {
	if slices.ContainsFunc(hopNames, func(name string) bool { return md[name] != nil }) {
		md = md.Copy()
		for _, name := range hopNames {
			delete(md, name)
		}
		ctx = metadata.NewOutgoingContext(ctx, md)
	}
	if !c.policy.Internal() {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx,
		clientPriorityName, priority.FromContext(ctx).String(),
		clientCohortName, wire.CohortValues(plan.Cohort)[0], clientAttemptName, strconv.Itoa(plan.Number))
}

func (c *client) effectOf(method string, md metadata.MD, opts []grpc.CallOption) outbound.Effect {
	for _, opt := range slices.Backward(opts) {
		if o, ok := opt.(effectOption); ok {
			return o.effect
		}
	}
	effect := c.declaredEffect(method)
	if keys := md[clientKeyName]; len(keys) > 0 && wire.IsKey(keys[0]) {
		effect = max(effect, outbound.Idempotent)
	}
	return effect
}

// declaredEffect reads a method's idempotency_level.
func (c *client) declaredEffect(method string) outbound.Effect {
	if effect, ok := c.effects.Load(method); ok {
		return effect.(outbound.Effect)
	}
	name := protoreflect.FullName(strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", "."))
	descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
	if err != nil {
		return outbound.Write // not remembered: a proxy can be sent any name
	}
	effect := outbound.Write
	switch options, _ := descriptor.Options().(*descriptorpb.MethodOptions); options.GetIdempotencyLevel() {
	case descriptorpb.MethodOptions_NO_SIDE_EFFECTS:
		effect = outbound.Read
	case descriptorpb.MethodOptions_IDEMPOTENT:
		effect = outbound.Idempotent
	}
	c.effects.Store(method, effect)
	return effect
}
