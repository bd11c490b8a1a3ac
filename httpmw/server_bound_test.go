package httpmw_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/serve/servetest"
)

// lateBody arrives half a second after its handler first asks for it.
type lateBody struct{ io.Reader }

func (b lateBody) Read(p []byte) (int, error) {
	time.Sleep(500 * time.Millisecond)
	return b.Reader.Read(p)
}

func TestLateBodiesDoNotPassTheCeiling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var working, served atomic.Int32
		handler := httpmw.New(servetest.Controller(t, 2), httpmw.Config{})(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			assert.NoError(t, readAll(r.Body))
			assert.LessOrEqual(t, working.Add(1), int32(2))
			time.Sleep(100 * time.Millisecond)
			working.Add(-1)
			served.Add(1)
		}))
		var callers sync.WaitGroup
		for range 40 {
			r := httptest.NewRequest(http.MethodPost, "/", lateBody{strings.NewReader("{}")})
			r.ContentLength = 1 << 20 // too large to be read while it waits
			callers.Go(func() { handler.ServeHTTP(httptest.NewRecorder(), r) })
		}
		callers.Wait()
		assert.EqualValues(t, 40, served.Load())
	})
}
