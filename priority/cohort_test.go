package priority_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/priority"
)

func TestCohortInContext(t *testing.T) {
	assert.Zero(t, priority.CohortFromContext(t.Context()))
	assert.EqualValues(t, 7, priority.CohortFromContext(priority.WithCohort(t.Context(), 7)))
	assert.Equal(t, priority.MaxCohort, priority.CohortFromContext(priority.WithCohort(t.Context(), 5000)))
}
