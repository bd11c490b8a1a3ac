package serve

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/priority"
)

func TestUsersAreSpreadEvenlyAndNoneStaysUnlucky(t *testing.T) {
	const users = 2000
	start := time.Unix(1_800_000_000, 0)
	var tenths [10]int
	changed := 0
	for id := range users {
		user := "user-" + strconv.Itoa(id)
		first := userCohort(user, start)
		tenths[(first-1)/100]++
		if userCohort(user, start.Add(3*time.Second)) != first {
			changed++
		}
		for period, unlucky := 0, 0; period < 20; period++ {
			if unlucky++; userCohort(user, start.Add(time.Duration(period)*30*time.Second)) > priority.MaxCohort/2 {
				unlucky = 0
			}
			assert.LessOrEqual(t, unlucky, 2)
		}
	}
	for _, n := range tenths {
		assert.InDelta(t, users/10, n, 50)
	}
	assert.InDelta(t, users/10, changed, 50, "users change at different moments")
}
