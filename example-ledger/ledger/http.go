package ledger

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/example-ledger/books"
	"github.com/headgate-go/headgate/httpmw"
)

// maxBody bounds a request on either protocol. Headgate reads this much ahead
// while a request waits, and so always notices a caller that has left.
const maxBody = 4096

const (
	routeCreateAccount = "POST /v1/accounts"
	routeAuthorize     = "POST /v1/authorizations"
	routeAccount       = "GET /v1/accounts/{id}"
	routeStatement     = "GET /v1/accounts/{id}/statement"
)

var probePaths = []string{"/healthz", "/readyz"}

// An endpoint answers a request, or returns an error for handle to answer.
type endpoint func(http.ResponseWriter, *http.Request) error

func (s *service) routes(ctrl *admission.Controller) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	// Readiness ignores load and the database: either would take every replica
	// out of service at the same moment.
	mux.Handle("GET /readyz", httpmw.Readiness(ctrl))
	mux.Handle(routeCreateAccount, s.handle(s.postAccount))
	mux.Handle(routeAuthorize, s.handle(s.postAuthorization))
	mux.Handle(routeAccount, s.handle(s.getAccount))
	mux.Handle(routeStatement, s.handle(s.getStatement))
	return mux
}

// authenticated lets only probes through without a token.
func (s *service) authenticated(ctrl *admission.Controller, next http.Handler) http.Handler {
	return s.handle(func(w http.ResponseWriter, r *http.Request) error {
		if !ctrl.Ready() {
			w.Header().Set("Connection", "close") // move kept-alive callers to another replica
		}
		if !slices.Contains(probePaths, r.URL.Path) {
			if err := s.authenticate(r.Context(), r.Header.Get("Authorization")); err != nil {
				return err
			}
		}
		next.ServeHTTP(w, r)
		return nil
	})
}

func (s *service) postAccount(w http.ResponseWriter, r *http.Request) error {
	var terms books.Terms
	err := readBody(w, r, map[string]field{
		"id": textField(&terms.ID), "currency": textField(&terms.Currency), "credit_limit": amountField(&terms.CreditLimit),
	})
	if err != nil {
		return err
	}
	account, created, err := s.store.CreateAccount(r.Context(), terms)
	if err != nil {
		return err
	}
	if !created {
		return writeJSON(w, http.StatusOK, account)
	}
	w.Header().Set("Location", "/v1/accounts/"+account.ID)
	return writeJSON(w, http.StatusCreated, account)
}

func (s *service) postAuthorization(w http.ResponseWriter, r *http.Request) error {
	var transfer books.Transfer
	err := readBody(w, r, map[string]field{
		"from": textField(&transfer.From), "to": textField(&transfer.To), "amount": amountField(&transfer.Amount),
	})
	if err != nil {
		return err
	}
	key, err := idempotencyKey(r.Header.Values("Idempotency-Key"))
	if err != nil {
		return err
	}
	a, err := s.store.Authorize(r.Context(), key, transfer)
	if a.Replayed {
		w.Header().Set("Idempotent-Replayed", "true")
	}
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, a)
}

// idempotencyKey returns the key of a request, which may carry it more than once.
func idempotencyKey(values []string) (key string, err error) {
	for _, value := range values {
		value = unquote(value)
		if key != "" && value != "" && value != key {
			return "", fmt.Errorf("%w: the request holds two different idempotency keys", books.ErrInvalid)
		}
		key = cmp.Or(key, value)
	}
	return key, nil
}

// unquote makes the quoted and the bare form of an idempotency key the same key.
func unquote(key string) string {
	if key = strings.TrimSpace(key); strings.HasPrefix(key, `"`) {
		if bare, err := strconv.Unquote(key); err == nil {
			return bare
		}
	}
	return key
}

func (s *service) getAccount(w http.ResponseWriter, r *http.Request) error {
	account, err := s.store.Account(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, account)
}

type statement struct {
	books.Page
	Tax tax `json:"tax"`
}

func (s *service) getStatement(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	size, err := strconv.Atoi(cmp.Or(query.Get("page_size"), "0"))
	if err != nil {
		return fmt.Errorf("%w: page_size must be a whole number", books.ErrInvalid)
	}
	page, answer, err := s.statement(r.Context(), r.PathValue("id"), size, query.Get("page_token"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, statement{page, httpmw.Labelled(w, answer)})
}

// handle answers an endpoint's error as application/problem+json.
func (s *service) handle(serve endpoint) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		err := serve(w, r)
		if err == nil {
			return
		}
		p, detail := s.explain(err)
		if p.status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		w.Header().Set("Content-Type", "application/problem+json")
		w.WriteHeader(p.status)
		_ = json.NewEncoder(w).Encode(struct {
			Title  string `json:"title"`
			Status int    `json:"status"`
			Code   string `json:"code"`
			Detail string `json:"detail"`
		}{http.StatusText(p.status), p.status, p.code, detail})
	}
}
