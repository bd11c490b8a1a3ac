package priority_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/priority"
)

func TestParseCohort(t *testing.T) {
	for text, want := range map[string]priority.Cohort{
		"1": 1, " 417\t": 417, "1000": 1000, "": 0, "0": 0, "1001": 0, "-3": 0, "65537": 0, "4.5": 0, "high": 0,
	} {
		got, ok := priority.ParseCohort(text)
		assert.Equal(t, want, got, text)
		assert.Equal(t, want != 0, ok, text)
	}
}

func TestCohortInContext(t *testing.T) {
	assert.Zero(t, priority.CohortFromContext(t.Context()))
	assert.EqualValues(t, 7, priority.CohortFromContext(priority.WithCohort(t.Context(), 7)))
	assert.Equal(t, priority.MaxCohort, priority.CohortFromContext(priority.WithCohort(t.Context(), 5000)))
}

func TestUsersAreSpreadEvenlyAndNoneStaysUnlucky(t *testing.T) {
	const users = 2000
	start := time.Unix(1_800_000_000, 0)
	var tenths [10]int
	changed := 0
	for id := range users {
		user := "user-" + strconv.Itoa(id)
		first := priority.UserCohort(user, start)
		tenths[(first-1)/100]++
		if priority.UserCohort(user, start.Add(3*time.Second)) != first {
			changed++
		}
		for period, unlucky := 0, 0; period < 20; period++ {
			if unlucky++; priority.UserCohort(user, start.Add(time.Duration(period)*30*time.Second)) > priority.MaxCohort/2 {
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
