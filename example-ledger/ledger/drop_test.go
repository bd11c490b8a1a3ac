package ledger

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDropExpiredSkipsARequestThatIsOutOfTime(t *testing.T) {
	for flag, served := range map[string]bool{"-drop-expired": false, "-drop-expired=false": true} {
		l := start(t, filepath.Join(t.TempDir(), "ledger.db"), "-protect=false", flag)
		assert.Equal(t, served, payHTTP(l, "late", penny, "X-Request-Timeout-Ms", "0") == "ok", flag)
		assert.Equal(t, "ok", payHTTP(l, "in time", penny, "X-Request-Timeout-Ms", "60000"), flag)
	}
}
