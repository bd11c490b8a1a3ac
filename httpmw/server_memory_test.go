package httpmw_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
)

func TestContentLengthIsReserved(t *testing.T) {
	const size = 1 << 30
	ctrl, err := admission.New(admission.Config{MemoryAllowance: 64 * size})
	require.NoError(t, err)
	defer ctrl.Close()
	var reserved int64
	handler := httpmw.New(ctrl, httpmw.Config{})(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		reserved = ctrl.Stats().RequestMemory
	}))
	upload := httptest.NewRequest(http.MethodPost, "/", nil)
	upload.ContentLength = size
	handler.ServeHTTP(httptest.NewRecorder(), upload)
	require.GreaterOrEqual(t, reserved, int64(size/2))
}
