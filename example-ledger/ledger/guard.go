package ledger

import (
	"context"
	"net/http"
	"net/netip"
	"slices"

	"google.golang.org/grpc/peer"

	"github.com/headgate-go/headgate/example-ledger/ledgerpb"
	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/priority"
)

// A class is how Headgate is to treat a kind of request.
type class struct {
	priority     priority.Level
	route, group string
}

// classify takes an HTTP pattern or a gRPC method.
func classify(route string) class {
	switch route {
	case routeAuthorize, ledgerpb.Ledger_Authorize_FullMethodName:
		// In a group of their own, so a stalled commit costs reads no slots.
		return class{priority: priority.Critical, route: "authorize", group: "authorizations"}
	case routeCreateAccount, ledgerpb.Ledger_CreateAccount_FullMethodName:
		return class{priority: priority.Normal, route: "create account"}
	case routeAccount, ledgerpb.Ledger_GetAccount_FullMethodName:
		return class{priority: priority.Normal, route: "get account"}
	case routeStatement, ledgerpb.Ledger_GetStatement_FullMethodName:
		// In a group of their own, so a slow tax service costs payments no slots.
		return class{priority: priority.Low, route: "get statement", group: "statements"}
	}
	return class{priority: priority.Low}
}

// guard describes requests to Headgate.
type guard struct {
	tokens  tokens
	proxies []netip.Prefix
}

// exempts keeps requests without a known token out of the queue, where anyone
// could crowd out payments by posting to their route. They go straight on to
// their 401, which costs less than a wait and a refusal would. A service whose
// authentication is real work should give them priority.Low instead.
func (g guard) exempts(authorization string) bool { return !g.tokens.known(authorization) }

func (g guard) trusts(remote string) bool {
	from, err := netip.ParseAddrPort(remote)
	return err == nil && slices.ContainsFunc(g.proxies, func(p netip.Prefix) bool { return p.Contains(from.Addr().Unmap()) })
}

func (g guard) httpConfig(mux *http.ServeMux) httpmw.Config {
	classOf := func(r *http.Request) class {
		_, pattern := mux.Handler(r)
		return classify(pattern)
	}
	return httpmw.Config{
		Priority:   func(r *http.Request) priority.Level { return classOf(r).priority },
		Route:      func(r *http.Request) string { return classOf(r).route },
		Group:      func(r *http.Request) string { return classOf(r).group },
		Exempt:     func(r *http.Request) bool { return g.exempts(r.Header.Get("Authorization")) },
		Trusted:    func(r *http.Request) bool { return g.trusts(r.RemoteAddr) },
		ProbePaths: probePaths,
	}
}

func (g guard) grpcConfig() grpcmw.Config {
	return grpcmw.Config{
		Priority: func(_ context.Context, method string) priority.Level { return classify(method).priority },
		Route:    func(_ context.Context, method string) string { return classify(method).route },
		Group:    func(_ context.Context, method string) string { return classify(method).group },
		Exempt:   func(ctx context.Context, _ string) bool { return g.exempts(incoming(ctx, "authorization")) },
		Trusted: func(ctx context.Context) bool {
			p, ok := peer.FromContext(ctx)
			return ok && g.trusts(p.Addr.String())
		},
	}
}
