package recipes

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/headgate-go/headgate/outbound"
)

// DependencyFailed answers a request whose dependency gave no answer. The error is
// from an HTTP client, httpmw.ResponseError, a gRPC call or outbound.Do.
//
// The hint tells an Internal caller that this is an overload and not a fault, so
// that its breaker stays closed.
func DependencyFailed(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if failure, ok := errors.AsType[*outbound.Error](err); ok {
		switch failure.Reason {
		case outbound.ReasonRefused, outbound.ReasonThrottled, outbound.ReasonBulkheadFull, outbound.ReasonBreakerOpen:
			status = http.StatusServiceUnavailable
			hint := max(failure.RetryAfter, 100*time.Millisecond)
			w.Header().Set("Retry-After", strconv.Itoa(int((hint+time.Second-1)/time.Second)))
			w.Header().Set("Retry-After-Ms", strconv.FormatInt(hint.Milliseconds(), 10))
		case outbound.ReasonTimeout:
			status = http.StatusGatewayTimeout
		}
	}
	http.Error(w, http.StatusText(status), status)
}
