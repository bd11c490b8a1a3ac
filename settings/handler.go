package settings

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
)

const maxBody = 16 << 10

// A Target has settings that can change while it runs, as an
// [admission.Controller] has.
type Target[C Config] interface {
	Config() C
	Update(C) error
}

// Handler serves the target's settings as JSON. GET shows them. PATCH changes
// those that its body names, as [FromJSON] does, and shows the result. An invalid
// change is a 400 that names the cause, and changes nothing.
//
// The handler has no authentication, and whoever reaches it can turn protection
// off. Mount it behind your own, and outside the admission middleware so that it
// answers during an overload.
func Handler[C Config](target Target[C]) http.Handler { return &handler[C]{target: target} }

type handler[C Config] struct {
	mu     sync.Mutex // so that one change does not undo another
	target Target[C]
}

func (h *handler[C]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch r.Method {
	case http.MethodGet, http.MethodHead:
	case http.MethodPatch:
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
		if err != nil {
			reject(w, http.StatusBadRequest, fmt.Sprintf("the body must arrive in full and hold at most %d bytes", maxBody))
			return
		}
		if err := h.patch(body); err != nil {
			reject(w, http.StatusBadRequest, err.Error())
			return
		}
	default:
		w.Header().Set("Allow", "GET, HEAD, PATCH")
		reject(w, http.StatusMethodNotAllowed, "use GET to see the settings and PATCH to change them")
		return
	}
	values := map[string]field{}
	for _, f := range fieldsOf(new(h.target.Config())) {
		values[f.key] = f
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(values) // fails only if the caller has left
}

func (h *handler[C]) patch(body []byte) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	config := h.target.Config()
	if err := FromJSON(body, &config); err != nil {
		return err
	}
	return h.target.Update(config)
}

func reject(w http.ResponseWriter, status int, detail string) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(struct { // fails only if the caller has left
		Title  string `json:"title"`
		Status int    `json:"status"`
		Code   string `json:"code"`
		Detail string `json:"detail"`
	}{http.StatusText(status), status, "invalid_request", detail})
}
