package wire

import (
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/headgate-go/headgate/priority"
)

var cohortTexts = sync.OnceValue(func() (texts []string) {
	for c := range priority.MaxCohort + 1 {
		texts = append(texts, c.String())
	}
	return texts
})

// CohortValues returns the values of a [Cohort] or [Cutoff] header, without
// allocating. They must not be changed.
func CohortValues(c priority.Cohort) []string { return cohortTexts()[c : c+1 : c+1] }

// LowestCohort reads a [Cohort] or [Cutoff] header. It returns 0 if no value is valid.
func LowestCohort(values []string) (lowest priority.Cohort) {
	each(values, func(v string) {
		n, err := strconv.ParseUint(strings.TrimSpace(v), 10, 16)
		if c := priority.Cohort(n); err == nil && c != 0 && c <= priority.MaxCohort && (lowest == 0 || c < lowest) {
			lowest = c
		}
	})
	return lowest
}

// DependentKey is the context key of a [Dependent].
type DependentKey struct{}

// Dependent is the request being served, as its outbound calls see it.
type Dependent interface {
	// HeldUp reports a call to a dependency that was limiting its load. Cutoff is
	// set if the call failed for being below it.
	HeldUp(start, end time.Time, cutoff priority.Cohort)
}
