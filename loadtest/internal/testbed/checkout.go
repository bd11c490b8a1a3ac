package testbed

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/example-ledger/ledgerpb"
	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/outbound"
)

// CheckoutTask describes what the checkout service does for each request.
const CheckoutTask = "each checkout calls the ledger four times in turn: two balances, a statement and an authorization"

// StartCheckout starts a checkout service that calls the ledger over the protocol,
// and returns its shoppers, who do not retry. A protected one has Headgate on
// both sides of its handler; a bare one retries each failed call at once.
func (b *Bed) StartCheckout(ctx context.Context, l *Ledger, protocol engine.Protocol, protected bool) (engine.Plan, error) {
	addr := FreeAddr()
	_, err := b.serve(ctx, "the checkout service", b.self("checkout", addr, l.Target(protocol), string(protocol), strconv.FormatBool(protected)), Listening(addr))
	request := engine.Request{Name: "checkout", Method: http.MethodPost, Path: fmt.Sprintf("/checkout/account-${int(1,%d)}", accounts-1), Keyed: true}
	return engine.Plan{Target: addr, Protocol: engine.HTTP1, Callers: engine.NoRetry, Requests: []engine.Request{request}, OnKey: b.noteFate}, err
}

// A step is one of a checkout's calls to the ledger. The seller is account 0.
type step func(ctx context.Context, buyer, key string) error

func serveCheckout(addr, ledger string, protocol engine.Protocol, protected bool) error {
	policy, err := outbound.New(outbound.Config{Name: "ledger", Internal: true, AttemptTimeout: Timeout})
	if err != nil {
		return err
	}
	if !protected {
		policy = nil
	}
	steps := httpSteps(ledger, protocol, policy)
	if protocol == engine.GRPC {
		if steps, err = grpcSteps(ledger, policy); err != nil {
			return err
		}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /checkout/{buyer}", func(w http.ResponseWriter, r *http.Request) {
		for _, call := range steps {
			if !protected {
				call = retriedAtOnce(call)
			}
			if err := call(r.Context(), r.PathValue("buyer"), r.Header.Get("Idempotency-Key")); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
		}
	})
	server := &http.Server{Addr: addr, Handler: mux}
	if protected {
		ctrl, err := admission.New(admission.Config{})
		if err != nil {
			return err
		}
		server.Handler, server.ConnContext = httpmw.New(ctrl, httpmw.Config{})(mux), httpmw.ConnContext
	}
	return server.ListenAndServe()
}

func retriedAtOnce(call step) step {
	return func(ctx context.Context, buyer, key string) (err error) {
		for range 4 {
			attempt, cancel := context.WithTimeout(ctx, Timeout)
			err = call(attempt, buyer, key)
			if cancel(); err == nil || ctx.Err() != nil {
				break
			}
		}
		return err
	}
}

func httpSteps(ledger string, protocol engine.Protocol, policy *outbound.Policy) []step {
	base := &http.Transport{MaxIdleConnsPerHost: 1000, Protocols: new(http.Protocols)}
	base.Protocols.SetHTTP1(protocol == engine.HTTP1)
	base.Protocols.SetUnencryptedHTTP2(protocol == engine.HTTP2)
	c := caller{&http.Client{Transport: base}, "http://" + ledger, os.Getenv("LEDGER_TOKEN")}
	if policy != nil {
		c.client.Transport = httpmw.NewTransport(policy, base)
	}
	return []step{
		func(ctx context.Context, buyer, _ string) error { return c.get(ctx, "/v1/accounts/"+buyer, nil) },
		func(ctx context.Context, _, _ string) error { return c.get(ctx, "/v1/accounts/"+account(0), nil) },
		func(ctx context.Context, buyer, _ string) error {
			return c.get(ctx, "/v1/accounts/"+buyer+"/statement?page_size=5", nil)
		},
		func(ctx context.Context, buyer, key string) error {
			return c.call(ctx, http.MethodPost, "/v1/authorizations", key, fmt.Sprintf(`{"from":%q,"to":%q,"amount":100}`, buyer, account(0)), nil)
		},
	}
}

func grpcSteps(ledger string, policy *outbound.Policy) ([]step, error) {
	options := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}
	if policy != nil {
		options = append(options, grpcmw.DialOptions(policy)...)
	}
	conn, err := grpc.NewClient(ledger, options...)
	c := ledgerpb.NewLedgerClient(conn)
	with := func(ctx context.Context, pairs ...string) context.Context {
		return metadata.AppendToOutgoingContext(ctx, append(pairs, "authorization", "Bearer "+os.Getenv("LEDGER_TOKEN"))...)
	}
	return []step{
		func(ctx context.Context, buyer, _ string) error {
			return errOf(c.GetAccount(with(ctx), &ledgerpb.GetAccountRequest{Id: buyer}))
		},
		func(ctx context.Context, _, _ string) error {
			return errOf(c.GetAccount(with(ctx), &ledgerpb.GetAccountRequest{Id: account(0)}))
		},
		func(ctx context.Context, buyer, _ string) error {
			return errOf(c.GetStatement(with(ctx), &ledgerpb.GetStatementRequest{Id: buyer, PageSize: 5}))
		},
		func(ctx context.Context, buyer, key string) error {
			return errOf(c.Authorize(with(ctx, "idempotency-key", key), &ledgerpb.AuthorizeRequest{From: buyer, To: account(0), Amount: 100}))
		},
	}, err
}

func errOf[T any](_ T, err error) error { return err }
