package ledger

import (
	"context"
	"net/http"
	"runtime"

	"github.com/headgate-go/headgate/deadline"
)

// This file is -drop-expired: what a service can do against overload in ten lines
// and without Headgate. The game day compares it with the protected ledger.

// withCallersTimeout gives an HTTP request its caller's deadline, as gRPC does by itself.
func withCallersTimeout(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if timeout, ok := deadline.ParseMillis(r.Header.Get("X-Request-Timeout-Ms")); ok {
			ctx, cancel := context.WithTimeout(r.Context(), timeout)
			defer cancel()
			r = r.WithContext(ctx)
		}
		next.ServeHTTP(w, r)
	})
}

// abandoned returns an error if the request has expired or its caller has left.
func abandoned(ctx context.Context) error {
	runtime.Gosched() // on a busy CPU, the goroutine that notices a hang-up has not run yet
	return ctx.Err()
}
