package priority

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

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

// userPeriod is how long a user keeps a cohort: enough for a few pages.
const userPeriod = 30 * time.Second

// RandomCohort draws a cohort for a new task.
func RandomCohort() Cohort { return 1 + rand.N(MaxCohort) }

// UserCohort returns a user's cohort at the given time, which is the same in every
// process. It changes every 30 seconds, at a different moment for each user, and
// nobody is in the lower half more than twice running.
func UserCohort(user string, now time.Time) Cohort {
	// Steps of the golden ratio spread the most evenly around a circle.
	const golden = 0x9e3779b97f4a7c15
	hash := sha256.Sum256([]byte(user))
	start, offset := binary.BigEndian.Uint64(hash[:]), binary.BigEndian.Uint64(hash[8:])
	period := (uint64(now.UnixNano()) + offset%uint64(userPeriod)) / uint64(userPeriod)
	return 1 + Cohort((start+period*golden)>>32*uint64(MaxCohort)>>32)
}

// ParseCohort reads a cohort's number, ignoring the spaces around it. For
// anything else it returns 0 and false.
func ParseCohort(text string) (Cohort, bool) {
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	if err != nil || n == 0 || Cohort(n) > MaxCohort {
		return 0, false
	}
	return Cohort(n), true
}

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
