package series

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/headgate-go/headgate/admission"
)

// MaxRoutes is the most routes in one export.
const MaxRoutes = 50

// Activity is what happened on one route between two snapshots.
type Activity struct {
	// Route is the later snapshot.
	Route    admission.RouteStats
	Finished [admission.OutcomeCount]uint64
	Refused  uint64
	Busy     time.Duration
	// RequestShare and TimeShare are the route's shares of all routes' requests,
	// and of the time for which they held slots.
	RequestShare, TimeShare float64
}

// Requests counts the requests that ended or were refused.
func (a Activity) Requests() uint64 {
	n := a.Refused
	for _, finished := range a.Finished {
		n += finished
	}
	return n
}

// Increase returns how much a counter rose.
func Increase[N uint64 | time.Duration](before, now N) N { return now - min(before, now) }

// Rank returns the activity of each route in now, busiest first. A route is busy
// if it has many of the requests or much of the time.
func Rank(before, now []admission.RouteStats) []Activity {
	type key struct{ group, name string }
	earlier := make(map[key]admission.RouteStats, len(before))
	for _, r := range before {
		earlier[key{r.Group, r.Name}] = r
	}
	var requests uint64
	var busy time.Duration
	all := make([]Activity, len(now))
	for i, r := range now {
		was := earlier[key{r.Group, r.Name}]
		a := Activity{Route: r, Refused: Increase(was.Refused, r.Refused), Busy: Increase(was.Busy, r.Busy)}
		for outcome := range a.Finished {
			a.Finished[outcome] = Increase(was.Finished[outcome], r.Finished[outcome])
		}
		all[i], requests, busy = a, requests+a.Requests(), busy+a.Busy
	}
	for i := range all {
		a := &all[i]
		a.RequestShare, a.TimeShare = float64(a.Requests())/float64(max(requests, 1)), float64(a.Busy)/float64(max(busy, 1))
	}
	slices.SortStableFunc(all, func(a, b Activity) int {
		return cmp.Or(cmp.Compare(b.RequestShare+b.TimeShare, a.RequestShare+a.TimeShare), cmp.Compare(b.Route.Busy, a.Route.Busy))
	})
	return all
}

// BusiestRoutes returns a function like stats that keeps only the [MaxRoutes]
// routes that were busiest since its last call. Keeping the first to appear would
// hide a flood that starts later.
func BusiestRoutes(stats func() admission.Stats) func() admission.Stats {
	var mu sync.Mutex
	var before []admission.RouteStats
	return func() admission.Stats {
		mu.Lock()
		defer mu.Unlock()
		s := stats()
		ranked := Rank(before, s.Routes)
		before, s.Routes = s.Routes, nil
		for _, a := range ranked[:min(len(ranked), MaxRoutes)] {
			s.Routes = append(s.Routes, a.Route)
		}
		return s
	}
}
