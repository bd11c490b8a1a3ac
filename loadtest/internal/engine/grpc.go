package engine

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/jhump/protoreflect/v2/grpcreflect"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/headgate-go/headgate/internal/wire"
)

// grpcCall is a request that is ready to send.
type grpcCall struct {
	*Request
	metadata metadata.MD
	// toJSON decodes an answer, if there is a text to look for in it.
	toJSON func([]byte) []byte
}

// grpcClient is a pod with one gRPC connection.
type grpcClient struct {
	call func(*call) (*grpcCall, error)
	conn *grpc.ClientConn
}

func grpcClients(ctx context.Context, plan *Plan, d *dialer) (func() (client, error), error) {
	agent := plan.Requests[0].Header.Get("User-Agent")
	conn, err := newGRPCConn(d, agent)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	// A server may want a token for reflection too.
	md, _ := grpcMetadata(plan.Requests[0].Header) // encodeAll reports the error
	server := grpcreflect.NewClientAuto(metadata.NewOutgoingContext(ctx, md), conn)
	defer server.Reset() // what it has fetched stays in its cache
	calls, err := encodeAll(plan, func(r *Request) (call *grpcCall, err error) {
		call = &grpcCall{Request: r}
		if call.metadata, err = grpcMetadata(r.Header); err == nil && !r.Encoded {
			err = call.encode(server)
		}
		return call, err
	})
	return func() (client, error) {
		conn, err := newGRPCConn(d, agent)
		return &grpcClient{call: calls, conn: conn}, err
	}, err
}

// grpcMetadata takes the values of keys that end in -bin in base64, as on the wire.
func grpcMetadata(header http.Header) (metadata.MD, error) {
	md := make(metadata.MD)
	for name, values := range header {
		for _, value := range values {
			if strings.HasSuffix(name, "-Bin") {
				decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(value, "="))
				if value = string(decoded); err != nil {
					return nil, fmt.Errorf("the value of %s must be in base64: %w", name, err)
				}
			}
			md.Append(name, value)
		}
	}
	md.Delete("Host") // it is sent as the connection's :authority
	return md, nil
}

func newGRPCConn(d *dialer, agent string) (*grpc.ClientConn, error) {
	security := insecure.NewCredentials()
	if d.tls != nil {
		config := d.tls.Clone()
		config.ServerName = "" // gRPC takes it from the authority
		security = credentials.NewTLS(config)
	}
	return grpc.NewClient("passthrough:///"+d.host,
		grpc.WithTransportCredentials(security),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return d.dial(ctx) }),
		grpc.WithUserAgent(agent),
		grpc.WithDisableRetry(),
		// The default, a second and growing, would be counted into the recovery
		// time of a server that has restarted.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.5, MaxDelay: 200 * time.Millisecond},
			MinConnectTimeout: connectTimeout,
		}),
		// With fixed windows there is no ping for each answer to estimate them.
		grpc.WithStaticStreamWindowSize(1<<20),
		grpc.WithStaticConnWindowSize(16<<20),
		grpc.WithIdleTimeout(0),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1<<30)),
	)
}

func (g *grpcClient) connect(ctx context.Context) error {
	g.conn.Connect()
	for state := g.conn.GetState(); state != connectivity.Ready; state = g.conn.GetState() {
		if state == connectivity.TransientFailure {
			// Only a call reveals the cause. It fails before anything is sent.
			return fmt.Errorf("no gRPC handshake: %w", g.conn.Invoke(ctx, "/grpc.health.v1.Health/Check", []byte(nil), nil, encodedCodec))
		}
		if !g.conn.WaitForStateChange(ctx, state) {
			return ctx.Err()
		}
	}
	return nil
}

func (g *grpcClient) send(ctx context.Context, c *call, timeout time.Duration) verdict {
	call, err := g.call(c)
	if err != nil {
		return unencodable(err)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if c.hideTimeout {
		ctx = hiddenDeadline{ctx}
	}
	ctx = metadata.NewOutgoingContext(ctx, call.metadata)
	// gRPC sends the timeout by itself.
	c.addHeaders(0, func(name, value string) { ctx = metadata.AppendToOutgoingContext(ctx, name, value) })
	var header, trailer metadata.MD
	var server peer.Peer
	var text []byte
	var receive receiver
	if call.toJSON != nil {
		receive = func(message []byte) {
			if len(text) < maxSearched {
				text = append(text, call.toJSON(message)...)
			}
		}
	}
	v := succeeded
	if err = g.invoke(ctx, call, receive, encodedCodec, grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&server)); err != nil {
		v, text = judgeStatus(err), []byte(err.Error())
		// A call has a peer as soon as it has a stream.
		if v.mayHaveRun = v.mayHaveRun && server.Addr != nil; server.Addr == nil {
			return v
		}
	} else if header.Get(wire.Degraded) != nil || trailer.Get(wire.Degraded) != nil {
		v = degraded
	}
	return call.checkAnswer(v, int(status.Code(err)), text)
}

// hiddenDeadline is a context that ends at its deadline without announcing it.
type hiddenDeadline struct{ context.Context }

func (hiddenDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }

func (g *grpcClient) invoke(ctx context.Context, call *grpcCall, receive receiver, options ...grpc.CallOption) error {
	if !call.Stream {
		return g.conn.Invoke(ctx, call.Path, call.Body, receive, options...)
	}
	stream, err := g.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, call.Path, options...)
	if err != nil {
		return err
	}
	// The one message half-closes the stream. If that fails, RecvMsg has the status.
	_ = stream.SendMsg(call.Body)
	for err == nil {
		err = stream.RecvMsg(receive)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (g *grpcClient) close() { g.conn.Close() }

func judgeStatus(err error) verdict {
	s := status.Convert(err)
	v := judgeCode(s, err)
	for _, detail := range s.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			if detail.GetDomain() == wire.RefusedDomain {
				v.outcome, v.mayHaveRun, v.err = provenRefusal(detail.GetReason()).outcome, false, nil
			}
		case *errdetails.RetryInfo:
			v.retryAfter = detail.GetRetryDelay().AsDuration()
		}
	}
	return v
}

func judgeCode(s *status.Status, err error) verdict {
	detail := statusName(int(min(s.Code(), codes.Unauthenticated+1)))
	switch s.Code() {
	case codes.DeadlineExceeded, codes.Canceled:
		return timedOut
	case codes.ResourceExhausted:
		return verdict{outcome: Refused.with(detail), mayHaveRun: true}
	case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied,
		codes.FailedPrecondition, codes.OutOfRange, codes.Unimplemented, codes.Unauthenticated:
		return verdict{outcome: Declined.with(detail), mayHaveRun: s.Code() == codes.AlreadyExists, err: err}
	}
	return verdict{outcome: Failed.with(detail), mayHaveRun: true, err: err}
}

var encodedCodec = grpc.ForceCodecV2(passthroughCodec{})

// A receiver is given each message of an answer. A nil one discards them.
type receiver func(message []byte)

// passthroughCodec sends a []byte as it is, and receives into a receiver.
type passthroughCodec struct{}

func (passthroughCodec) Marshal(message any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(message.([]byte))}, nil
}

func (passthroughCodec) Unmarshal(data mem.BufferSlice, into any) error {
	if receive, _ := into.(receiver); receive != nil {
		receive(data.Materialize())
	}
	return nil
}

func (passthroughCodec) Name() string { return "proto" }

// encode turns the call's JSON body into its message.
func (call *grpcCall) encode(server *grpcreflect.Client) error {
	method, err := findMethod(server, call.Path)
	if err != nil {
		return err
	}
	types, message := server.AsResolver().AsTypeResolver(), dynamicpb.NewMessage(method.Input())
	if body := bytes.TrimSpace(bytes.TrimPrefix(call.Body, []byte("\ufeff"))); len(body) > 0 {
		if err := (protojson.UnmarshalOptions{Resolver: types}).Unmarshal(body, message); err != nil {
			return fmt.Errorf("the body is not a %s in JSON: %w", method.Input().FullName(), err)
		}
	}
	if call.ExpectText != "" {
		call.toJSON = func(data []byte) []byte {
			// An answer that cannot be decoded has no text, and is counted as unexpected.
			answer, compact := dynamicpb.NewMessage(method.Output()), new(bytes.Buffer)
			if proto.Unmarshal(data, answer) == nil {
				text, _ := protojson.MarshalOptions{Resolver: types}.Marshal(answer)
				_ = json.Compact(compact, text) // protojson varies its spaces on purpose
			}
			return compact.Bytes()
		}
	}
	call.Stream = method.IsStreamingServer()
	call.Body, err = proto.Marshal(message)
	return err
}

func findMethod(server *grpcreflect.Client, path string) (protoreflect.MethodDescriptor, error) {
	serviceName, methodName, _ := strings.Cut(path[1:], "/")
	name := protoreflect.FullName(serviceName)
	file, err := server.FileContainingSymbol(name)
	var service protoreflect.ServiceDescriptor
	switch {
	case status.Code(err) == codes.Unimplemented:
		return nil, fmt.Errorf("the server offers no gRPC reflection, which is needed to encode a JSON body: %w", err)
	case err == nil:
		service = file.Services().ByName(name.Name())
	case !grpcreflect.IsElementNotFoundError(err):
		return nil, fmt.Errorf("gRPC reflection: %w", err)
	}
	if service == nil {
		known, _ := server.ListServices() // only a hint
		return nil, fmt.Errorf("the server has no service %q; it has %q", name, known)
	}
	methods := service.Methods()
	if method := methods.ByName(protoreflect.Name(methodName)); method != nil {
		return method, nil
	}
	known := make([]protoreflect.Name, methods.Len())
	for i := range known {
		known[i] = methods.Get(i).Name()
	}
	return nil, fmt.Errorf("%s has no method %q; it has %q", name, methodName, known)
}
