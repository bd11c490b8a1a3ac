package ledger

import (
	"cmp"
	"context"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/headgate-go/headgate/example-ledger/books"
	"github.com/headgate-go/headgate/example-ledger/ledgerpb"
	"github.com/headgate-go/headgate/grpcmw"
)

// grpcServer puts the guard's interceptors first, so they run before authentication.
func (s *service) grpcServer(guard []grpc.ServerOption, health grpc_health_v1.HealthServer) *grpc.Server {
	server := grpc.NewServer(append(guard,
		grpc.MaxRecvMsgSize(maxBody),
		grpc.MaxHeaderListSize(maxHeaders),
		grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			if err := s.authenticateCall(ctx, info.FullMethod); err != nil {
				return nil, err
			}
			return next(ctx, req)
		}),
		grpc.ChainStreamInterceptor(func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			if err := s.authenticateCall(stream.Context(), info.FullMethod); err != nil {
				return err
			}
			return next(srv, stream)
		}),
	)...)
	ledgerpb.RegisterLedgerServer(server, rpc{service: s})
	grpc_health_v1.RegisterHealthServer(server, health)
	reflection.Register(server)
	return server
}

func (s *service) authenticateCall(ctx context.Context, method string) error {
	if strings.HasPrefix(method, "/grpc.health.v1.Health/") {
		return nil
	}
	if err := s.authenticate(ctx, incoming(ctx, "authorization")); err != nil {
		return s.grpcError(err)
	}
	return nil
}

func incoming(ctx context.Context, name string) string {
	return cmp.Or(metadata.ValueFromIncomingContext(ctx, name)...)
}

func (s *service) grpcError(err error) error {
	p, detail := s.explain(err)
	st, _ := status.New(p.grpc, detail).WithDetails(&errdetails.ErrorInfo{Domain: "ledger.v1", Reason: p.code}) // fails only for OK
	return st.Err()
}

type rpc struct {
	ledgerpb.UnimplementedLedgerServer
	*service
}

func (s rpc) CreateAccount(ctx context.Context, r *ledgerpb.CreateAccountRequest) (*ledgerpb.Account, error) {
	account, _, err := s.store.CreateAccount(ctx, books.Terms{ID: r.Id, Currency: r.Currency, CreditLimit: r.CreditLimit})
	if err != nil {
		return nil, s.grpcError(err)
	}
	return accountMessage(account), nil
}

func (s rpc) Authorize(ctx context.Context, r *ledgerpb.AuthorizeRequest) (*ledgerpb.Authorization, error) {
	key, err := idempotencyKey(append(metadata.ValueFromIncomingContext(ctx, "idempotency-key"), r.IdempotencyKey))
	if err != nil {
		return nil, s.grpcError(err)
	}
	a, err := s.store.Authorize(ctx, key, books.Transfer{From: r.From, To: r.To, Amount: r.Amount})
	if err != nil {
		return nil, s.grpcError(err)
	}
	return &ledgerpb.Authorization{
		IdempotencyKey: a.Key, From: a.From, To: a.To, Amount: a.Amount, Time: timestamppb.New(a.Time), Replayed: a.Replayed,
	}, nil
}

func (s rpc) GetAccount(ctx context.Context, r *ledgerpb.GetAccountRequest) (*ledgerpb.Account, error) {
	account, err := s.store.Account(ctx, r.Id)
	if err != nil {
		return nil, s.grpcError(err)
	}
	return accountMessage(account), nil
}

func (s rpc) GetStatement(ctx context.Context, r *ledgerpb.GetStatementRequest) (*ledgerpb.Statement, error) {
	page, answer, err := s.statement(ctx, r.Id, int(r.PageSize), r.PageToken)
	if err != nil {
		return nil, s.grpcError(err)
	}
	t, err := grpcmw.Labelled(ctx, answer)
	if err != nil {
		return nil, err
	}
	m := &ledgerpb.Statement{Account: accountMessage(page.Account), NextPageToken: page.NextToken, Tax: &ledgerpb.Tax{
		Status: t.Status, Amount: t.Amount, BasisPoints: t.BasisPoints, Reason: t.Reason, AgeSeconds: t.AgeSeconds,
	}}
	for _, e := range page.Entries {
		m.Entries = append(m.Entries, &ledgerpb.Entry{
			Number: e.Number, IdempotencyKey: e.Key, Counterparty: e.Counterparty, Amount: e.Amount, Balance: e.Balance, Time: timestamppb.New(e.Time),
		})
	}
	return m, nil
}

func accountMessage(a books.Account) *ledgerpb.Account {
	return &ledgerpb.Account{Id: a.ID, Currency: a.Currency, CreditLimit: a.CreditLimit, Balance: a.Balance}
}
