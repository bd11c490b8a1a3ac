package priority

import (
	"context"
	"math/rand/v2"
	"strconv"

	"github.com/headgate-go/headgate/internal/ctxkey"
)

// Cohort orders the requests of one level, from 1 to [MaxCohort]. An overloaded
// server refuses the lowest first. All the calls of a task share one cohort, so
// they are served or refused together, and little work is spent on tasks that
// fail halfway. The zero value is no cohort.
//
// The middleware gives each request a cohort, and outbound calls pass it on. The
// idea is the user priority of Zhou et al., "Overload Control for Scaling WeChat
// Microservices".
type Cohort uint16

// MaxCohort is the cohort that is refused last. There are enough that a server
// at 25 times its capacity still tells 40 of them apart among those it serves.
const MaxCohort Cohort = 1000

// RandomCohort draws a cohort for a new task.
func RandomCohort() Cohort { return 1 + rand.N(MaxCohort) }

// String returns the cohort's number.
func (c Cohort) String() string { return strconv.Itoa(int(c)) }

type fixedCohort Cohort

func (c fixedCohort) Cohort() Cohort { return Cohort(c) }

// WithCohort returns a copy of ctx that carries the cohort. Use it for a task that
// does not start in the middleware, such as a message from a queue.
func WithCohort(ctx context.Context, c Cohort) context.Context {
	return context.WithValue(ctx, ctxkey.Cohort{}, fixedCohort(min(c, MaxCohort)))
}

// CohortFromContext returns the cohort that ctx carries, or 0.
func CohortFromContext(ctx context.Context) Cohort {
	if source, ok := ctx.Value(ctxkey.Cohort{}).(interface{ Cohort() Cohort }); ok {
		return source.Cohort()
	}
	return 0
}
