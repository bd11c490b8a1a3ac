package ledger

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate-go/headgate/example-ledger/books"
	"github.com/headgate-go/headgate/outbound"
)

// cacheTTL is how long a replica may go on accepting a token that another has
// withdrawn.
const cacheTTL = 30 * time.Second

// tokenCache remembers valid tokens in Redis. Bad ones are never stored.
type tokenCache struct {
	client *redis.Client
	policy *outbound.Policy
	// secret goes into each key. It is made from the valid tokens, so keys cannot
	// be forged from inside Redis, mean nothing to another ledger, and are void
	// after a restart with other tokens.
	secret string
}

func newTokenCache(c config, valid []books.TokenHash) (*tokenCache, error) {
	const bulkhead = 16
	policy, err := outbound.New(outbound.Config{
		Name:           "redis",
		AttemptTimeout: 25 * time.Millisecond,
		MaxAttempts:    1, // after a failure, asking the database is better than a retry
		MaxConcurrency: bulkhead,
		Logger:         c.log,
	})
	if err != nil {
		return nil, err
	}
	if !strings.Contains(c.redis, "://") {
		c.redis = "redis://" + c.redis
	}
	options, err := redis.ParseURL(c.redis)
	if err != nil {
		return nil, errors.New("give host:port or a redis:// URL") // err would show the password
	}
	// The policy owns timeouts and retries; the client's own would multiply them.
	options.ContextTimeoutEnabled, options.MaxRetries, options.DialerRetries = true, -1, 1
	options.PoolSize = bulkhead
	return &tokenCache{redis.NewClient(options), policy, fmt.Sprint(valid)}, nil
}

// valid asks Redis, and lookUp whenever Redis does not say yes. That answer is
// exact, only slower, so it needs no label. A nil c caches nothing.
func (c *tokenCache) valid(ctx context.Context, hash books.TokenHash, lookUp func(context.Context, books.TokenHash) (bool, error)) (bool, error) {
	if c == nil {
		return lookUp(ctx, hash)
	}
	key := "ledger:token:" + string(books.HashToken(c.secret+string(hash)))
	found, cacheErr := outbound.Do(ctx, c.policy, outbound.Read, func(ctx context.Context) (int64, error) {
		return c.client.Exists(ctx, key).Result()
	})
	if cacheErr == nil && found == 1 {
		return true, nil
	}
	valid, err := lookUp(ctx, hash)
	if valid && err == nil && cacheErr == nil {
		// If this fails, the next request looks the token up again.
		_, _ = outbound.Do(ctx, c.policy, outbound.Idempotent, func(ctx context.Context) (string, error) {
			return c.client.Set(ctx, key, "", cacheTTL).Result()
		})
	}
	return valid, err
}
