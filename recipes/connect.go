package recipes

import (
	"context"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
)

// Connect returns middleware for a mux of connect-go services. It admits calls
// in all three of connect-go's protocols, before they are decoded. procedures
// are the generated constants, such as ledgerconnect.LedgerAuthorizeProcedure;
// each is a route. Give the handlers [ConnectStreams] if they have streams.
func Connect(ctrl *admission.Controller, config httpmw.Config, procedures ...string) func(http.Handler) http.Handler {
	// A service has one pattern in the mux, and a raw path is the caller's to choose.
	routes := map[string]string{}
	for _, procedure := range procedures {
		routes[procedure] = procedure
	}
	if config.Route == nil {
		config.Route = func(r *http.Request) string { return routes[r.URL.Path] }
	}
	exempt := config.Exempt
	config.Exempt = func(r *http.Request) bool {
		return strings.HasPrefix(r.URL.Path, "/grpc.health.v1.Health/") || (exempt != nil && exempt(r))
	}
	return httpmw.New(ctrl, config)
}

// ConnectStreams is an interceptor, for [connect.WithInterceptors], that frees
// the slot of a stream when it first sends, waits for a further message, or has
// been silent for a second.
type ConnectStreams struct{}

// WrapUnary leaves unary calls alone.
func (ConnectStreams) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc { return next }

// WrapStreamingClient leaves clients alone.
func (ConnectStreams) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

// WrapStreamingHandler marks the request as a stream.
func (ConnectStreams) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		httpmw.MarkStream(ctx)
		return next(ctx, detachingConn{conn, ctx})
	}
}

type detachingConn struct {
	connect.StreamingHandlerConn
	ctx context.Context
}

func (c detachingConn) Receive(message any) error {
	if c.Spec().StreamType != connect.StreamTypeServer {
		admission.Detach(c.ctx)
	}
	return c.StreamingHandlerConn.Receive(message)
}
