package wire

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/priority"
)

func TestLowestCohort(t *testing.T) {
	for text, want := range map[string]priority.Cohort{
		"1": 1, " 417\t": 417, "1000": 1000, "": 0, "0": 0, "1001": 0, "-3": 0, "65537": 0, "4.5": 0, "high": 0,
	} {
		assert.Equal(t, want, LowestCohort([]string{text}), text)
	}
}
