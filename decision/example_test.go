package decision_test

import (
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/decision"
	"github.com/headgate-go/headgate/httpmw"
)

func accessLog(logger *slog.Logger, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, decided := decision.Capture(r.Context())
		next.ServeHTTP(w, r.WithContext(ctx))
		if record, ok := decided(); ok {
			logger.Info("request", "path", r.URL.Path, "admission", record)
		}
	})
}

func ExampleCapture() {
	ctrl, err := admission.New(admission.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer ctrl.Close()
	mux := http.NewServeMux()
	mux.HandleFunc("GET /items/{id}", func(http.ResponseWriter, *http.Request) {})
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	handler := accessLog(logger, httpmw.New(ctrl, httpmw.Config{})(mux))

	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/healthz", nil))
	ctrl.RefuseAll(admission.QueueFull)
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/items/7", nil))
	// Output:
	// level=INFO msg=request path=/items/7 admission.result=refused admission.reason=queue_full admission.priority=normal admission.route="GET /items/{id}" admission.wait=0s admission.attempt=1
}

func withoutTime(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return a
}
