package testbed

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/headgate-go/headgate/example-ledger/books"
	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/priority"
)

// The callers of a ledger.
const (
	Pods    = 400
	Timeout = 250 * time.Millisecond
	Mix     = "10% authorizations (critical), 60% balances (normal), 30% statements (low)"
)

const accounts = 20

func account(i int) string { return fmt.Sprintf("account-%d", i%accounts) }

// caller makes JSON calls to one server.
type caller struct {
	client      *http.Client
	base, token string
}

// callerOf returns a caller that keeps no connection and uses no proxy.
func (b *Bed) callerOf(addr string) caller {
	return caller{&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 10 * time.Second}, "http://" + addr, b.token}
}

func (c caller) get(ctx context.Context, path string, answer any) error {
	return c.call(ctx, http.MethodGet, path, "", "", answer)
}

// call decodes the response into answer, unless that is nil.
func (c caller) call(ctx context.Context, method, path, key, body string, answer any) error {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	if request.Header = header(c.token); key != "" {
		request.Header.Set("Idempotency-Key", key)
	}
	response, err := c.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	switch {
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %.200s", method, path, response.Status, text)
	case err != nil || answer == nil:
		return err
	}
	return json.Unmarshal(text, answer)
}

func header(token string) http.Header {
	return http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
}

func (b *Bed) openAccounts(ctx context.Context, addr string) error {
	for i := range accounts {
		body := fmt.Sprintf(`{"id":%q,"currency":"USD","credit_limit":1000000000000}`, account(i))
		if err := b.callerOf(addr).call(ctx, http.MethodPost, "/v1/accounts", "", body, nil); err != nil {
			return fmt.Errorf("open the accounts: %w", err)
		}
	}
	return nil
}

// Traffic returns the [Mix] from [Pods] callers that retry at once. The bed
// remembers what they are told about their authorizations.
func (b *Bed) Traffic(target string, protocol engine.Protocol) engine.Plan {
	plan := engine.Plan{Target: target, Protocol: protocol, Pods: Pods, Timeout: Timeout, Callers: engine.Immediate, OnKey: b.noteFate}
	for i := range accounts {
		id := account(i)
		authorize := engine.Request{Name: "authorize", Weight: 1, Priority: priority.Critical, Keyed: true,
			Path: "/v1/authorizations", Body: fmt.Appendf(nil, `{"from":%q,"to":%q,"amount":%d}`, id, account(i+7), 100+i)}
		balance := engine.Request{Name: "balance", Weight: 6, Priority: priority.Normal, Path: "/v1/accounts/" + id}
		statement := engine.Request{Name: "statement", Weight: 3, Priority: priority.Low, Path: "/v1/accounts/" + id + "/statement?page_size=5"}
		h := header(b.token)
		if protocol == engine.GRPC {
			authorize.Path = "ledger.v1.Ledger/Authorize"
			balance.Path, balance.Body = "ledger.v1.Ledger/GetAccount", fmt.Appendf(nil, `{"id":%q}`, id)
			statement.Path, statement.Body = "ledger.v1.Ledger/GetStatement", fmt.Appendf(nil, `{"id":%q,"page_size":5}`, id)
		}
		authorize.Header, balance.Header, statement.Header = h, h, h
		plan.Requests = append(plan.Requests, authorize, balance, statement)
	}
	return plan
}

func (b *Bed) noteFate(_ int, key string, fate engine.Fate) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fates[key] = fate
}

// Audit compares the books with what the callers saw. It first kills the ledgers,
// so that only what was durable counts. It runs to its end even after an interrupt.
func (b *Bed) Audit(ctx context.Context) (*results.Audit, error) {
	for _, l := range b.ledgers {
		l.Close()
	}
	report, err := books.Audit(context.WithoutCancel(ctx), b.db)
	if err != nil {
		return nil, fmt.Errorf("audit the books: %w", err)
	}
	return b.compare(report), nil
}

func (b *Bed) compare(report books.Report) *results.Audit {
	b.mu.Lock()
	defer b.mu.Unlock()
	a := &results.Audit{Faults: report.Faults}
	for key, fate := range b.fates {
		if fate == engine.Approved {
			a.Approved++
			if report.Approved[key] == 0 {
				a.Lost++
			}
		}
	}
	for key, times := range report.Approved {
		if times > 1 {
			a.Doubled++
		}
		switch fate, sent := b.fates[key]; {
		case !sent, fate == engine.NotApplied:
			a.Unexplained++
		case fate == engine.Unknown:
			a.Unheard++
		}
	}
	return a
}
