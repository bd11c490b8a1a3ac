package ledger

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/headgate-go/headgate/example-ledger/books"
	"github.com/headgate-go/headgate/metrics"
	"github.com/headgate-go/headgate/outbound"
)

// service is what the HTTP and gRPC interfaces share.
type service struct {
	store       *books.Store
	tokens      tokens
	cache       *tokenCache        // nil without -redis
	taxes       *taxes             // nil without -tax
	policies    []*outbound.Policy // of those two
	dropExpired bool
	work        uint

	unknownTokens prometheus.Counter
	log           *slog.Logger
	lastLogged    atomic.Int64 // Unix seconds
}

// newService opens the books. It does not wait for Redis or the tax service:
// the ledger works without them.
func newService(ctx context.Context, c config, registry prometheus.Registerer) (_ *service, err error) {
	s := &service{work: c.work, dropExpired: c.dropExpired, log: c.log}
	s.unknownTokens = promauto.With(registry).NewCounter(prometheus.CounterOpts{
		Name: "ledger_unknown_tokens_total",
		Help: "Requests without a known token, which Headgate does not count.",
	})
	if c.tax != "" {
		if s.taxes, err = newTaxes(c); err != nil {
			return nil, fmt.Errorf("-tax: %w", err)
		}
		s.policies = append(s.policies, s.taxes.policy)
	}
	if s.store, err = books.Open(ctx, c.db); err != nil {
		return nil, fmt.Errorf("-db: %w", err)
	}
	c.log.Info("opened the books", "store", s.store.String())
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	if s.tokens, err = installTokens(ctx, c, s.store); err != nil {
		return nil, err
	}
	if c.redis != "" {
		if s.cache, err = newTokenCache(c, s.tokens.atStart); err != nil {
			return nil, fmt.Errorf("-redis: %w", err)
		}
		s.policies = append(s.policies, s.cache.policy)
	}
	return s, metrics.RegisterOutbound(registry, s.policies...)
}

func (s *service) close() {
	if s.cache != nil {
		s.cache.client.Close()
	}
	s.store.Close()
}

// authenticate runs before every call but the probes, inside Headgate.
func (s *service) authenticate(ctx context.Context, authorization string) error {
	// A flood of made-up tokens stops here, short of Redis and the database.
	if !s.tokens.known(authorization) {
		s.unknownTokens.Inc()
		return errUnauthenticated
	}
	// Another replica may have withdrawn the token since this one started.
	valid, err := s.cache.valid(ctx, bearer(authorization), s.store.HasToken)
	if err != nil || !valid {
		return cmp.Or(err, errUnauthenticated)
	}
	if s.dropExpired {
		if err := abandoned(ctx); err != nil {
			return err
		}
	}
	// The fraud check is a fixed amount of work, so it slows as a real one
	// would when the CPU is short.
	var sum [sha256.Size]byte
	for range s.work {
		sum = sha256.Sum256(sum[:])
	}
	return nil
}

func (s *service) statement(ctx context.Context, id string, size int, token string) (books.Page, outbound.Answer[tax], error) {
	page, err := s.store.Page(ctx, id, size, token)
	if err != nil {
		return books.Page{}, outbound.Answer[tax]{}, err
	}
	answer, err := s.taxes.on(ctx, page)
	return page, answer, err
}
