package ledger

import (
	"context"
	"errors"
	"math"
	"math/big"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/headgate-go/headgate/example-ledger/books"
	"github.com/headgate-go/headgate/example-ledger/taxrate"
	"github.com/headgate-go/headgate/outbound"
)

// tax is the tax on the debits of one page of a statement.
type tax struct {
	// Status is "current", "stale" or "unavailable".
	Status string `json:"status"`
	// Amount and BasisPoints are null, never zero, when the tax is unavailable.
	Amount      *int64  `json:"amount"`
	BasisPoints *int64  `json:"basis_points"`
	Reason      string  `json:"reason,omitempty"`
	AgeSeconds  float64 `json:"age_seconds,omitempty"`
}

// taxes asks the tax-rate service, and remembers its last answers.
type taxes struct {
	base   *url.URL
	policy *outbound.Policy
	client *http.Client

	mu   sync.Mutex
	last map[string]knownRate // by currency
}

type knownRate struct {
	basisPoints int64
	at          time.Time
}

func newTaxes(c config) (*taxes, error) {
	base, err := url.Parse(c.tax)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("give a URL such as http://127.0.0.1:8083")
	}
	const bulkhead = 10
	policy, err := outbound.New(outbound.Config{
		Name:           "tax",
		AttemptTimeout: 100 * time.Millisecond,
		CallTimeout:    150 * time.Millisecond,
		MaxAttempts:    2,
		MaxConcurrency: bulkhead,
		Logger:         c.log,
	})
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: bulkhead, IdleConnTimeout: time.Minute}}
	return &taxes{base: base, policy: policy, client: client, last: map[string]knownRate{}}, nil
}

// on returns the tax on the page's debits: at the current rate, or else at the
// last known one, or else as unavailable. A nil t has no service to ask.
func (t *taxes) on(ctx context.Context, page books.Page) (outbound.Answer[tax], error) {
	if t == nil {
		return outbound.Fallback(tax{Status: "unavailable", Reason: "not_configured"}, nil, nil)
	}
	// With Do in place of httpmw.NewTransport the timeout covers the body too,
	// and a 200 without a rate counts as a failure.
	currency := page.Account.Currency
	rate, err := outbound.Do(ctx, t.policy, outbound.Read, func(ctx context.Context) (int64, error) {
		return taxrate.Fetch(ctx, t.client, t.base, currency)
	})
	t.mu.Lock()
	if err == nil {
		t.last[currency] = knownRate{rate, time.Now()}
	}
	last, known := t.last[currency]
	t.mu.Unlock()

	figure := tax{Status: "unavailable"}
	if known {
		figure = applyRate(page, last.basisPoints)
	}
	return outbound.Fallback(figure, err, func() (tax, time.Time, error) {
		if failure, ok := errors.AsType[*outbound.Error](err); ok {
			figure.Reason = failure.Reason.String()
		}
		if figure.Amount != nil {
			figure.Status, figure.AgeSeconds = "stale", math.Ceil(time.Since(last.at).Seconds())
		}
		return figure, last.at, nil
	})
}

// applyRate applies a rate to the page's debits, and rounds half up.
func applyRate(page books.Page, basisPoints int64) tax {
	sum := new(big.Int)
	for _, e := range page.Entries {
		sum.Sub(sum, big.NewInt(min(e.Amount, 0)))
	}
	sum.Mul(sum, big.NewInt(basisPoints)).Add(sum, big.NewInt(5_000)).Quo(sum, big.NewInt(10_000))
	if !sum.IsInt64() {
		return tax{Status: "unavailable", Reason: "overflow"}
	}
	return tax{Status: "current", Amount: new(sum.Int64()), BasisPoints: &basisPoints}
}
