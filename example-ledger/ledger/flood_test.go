package ledger

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/example-ledger/internal/testenv"
)

// In the control the flood has a token, and so gets the priority that the route
// alone would give to anyone.
func TestFloodWithoutTokensLeavesRoomForPayments(t *testing.T) {
	const flood = 20
	for token, crowdsOut := range map[string]bool{"": false, "wrong": false, testToken: true} {
		source := testenv.SQLite(t)
		l := start(t, source)
		release := occupy(t, l, source)
		var callers sync.WaitGroup
		for i := range flood {
			callers.Go(func() { payers[i%2](l.as(token), fmt.Sprint(i), penny) })
		}
		if crowdsOut {
			l.await(flood-4, "headgate_refused_total")
		} else {
			l.await(flood, "ledger_unknown_tokens_total")
		}
		for i, pay := range payers {
			callers.Go(func() {
				if code := pay(l, fmt.Sprint("real", i), penny); !crowdsOut {
					assert.Equal(t, "ok", code)
				}
			})
		}
		require.Eventually(t, func() bool {
			return l.metric("headgate_refused_total")+l.metric("headgate_queue_length")+l.metric("ledger_unknown_tokens_total") >= flood+2
		}, waitLimit, poll)
		assert.Equal(t, crowdsOut, l.metric("headgate_refused_total") >= flood-4+2)
		release()
		callers.Wait()
	}
}
