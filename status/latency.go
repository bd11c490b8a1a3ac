package status

import (
	"time"

	"github.com/headgate-go/headgate/admission"
)

// A remembered latency moves this part of the way to the present one with each
// sample. It falls in seconds, and rises so slowly that a route which has become
// much slower is reported for about seven minutes.
const (
	fallDivisor = 10
	riseDivisor = 1000
)

type routeKey struct{ group, name string }

// normalLatencies remembers what each route normally takes. The controller's
// baseline will not do: it soon accepts a slowdown that is not caused by load.
type normalLatencies map[routeKey]time.Duration

// updated returns a new map, so that a report may go on reading the old one.
func (old normalLatencies) updated(routes []admission.RouteStats) normalLatencies {
	now := make(normalLatencies, len(routes))
	for _, r := range routes {
		key := routeKey{r.Group, r.Name}
		switch normal := old[key]; {
		case normal == 0:
			now[key] = r.Latency
		case r.Latency == 0:
			now[key] = normal
		case r.Latency < normal:
			now[key] = normal - (normal-r.Latency)/fallDivisor
		default:
			now[key] = normal + (r.Latency-normal)/riseDivisor
		}
	}
	return now
}
