package outbound

import "time"

// The budget counts in successes.
const (
	retryCost       = 10
	startingBalance = 3 * retryCost
	maxSurplus      = 100*retryCost - startingBalance
	maxDebt         = 10 * retryCost
)

// budget is the token bucket that holds retries and hedges to a tenth of
// successes.
//
// What is earned beyond the starting balance expires after a second or two. A
// busy caller can thus retry a burst of failures, but a fleet of quiet ones
// cannot save for hours and spend it all on one outage.
type budget struct {
	reserve      int // from -maxDebt to startingBalance; it does not expire
	fresh, older int // the surplus earned in this second and in the one before
	since        time.Time
}

func (b *budget) expire(now time.Time) {
	switch age := now.Sub(b.since); {
	case age >= 2*time.Second:
		b.fresh, b.older, b.since = 0, 0, now
	case age >= time.Second:
		b.fresh, b.older, b.since = 0, b.fresh, b.since.Add(time.Second)
	}
}

func (b *budget) balance(now time.Time) int {
	b.expire(now)
	return b.reserve + b.fresh + b.older
}

// earn credits one success.
func (b *budget) earn(now time.Time) {
	b.expire(now)
	switch {
	case b.reserve < startingBalance:
		b.reserve++
	case b.fresh+b.older < maxSurplus:
		b.fresh++
	case b.older > 0:
		b.fresh, b.older = b.fresh+1, b.older-1
	}
}

// spend pays for one retry, unless that would take the balance below floor.
func (b *budget) spend(now time.Time, floor int) bool {
	if b.balance(now)-retryCost < floor {
		return false
	}
	fromOlder := min(b.older, retryCost)
	fromFresh := min(b.fresh, retryCost-fromOlder)
	b.older -= fromOlder
	b.fresh -= fromFresh
	b.reserve -= retryCost - fromOlder - fromFresh
	return true
}
