package sim

import (
	"math"
	"math/rand/v2"
	"time"
)

// drawRoomy changes the flows of a dependency that becomes slower, and lifts its bound.
func (d *Draw) drawRoomy() {
	slowed, crowd := scale(d.dearest(), d.slowdown), d.load*float64(d.Workers)
	period, share := scale(d.timeout, d.spread(0.3, 3)), d.spread(0.1, 0.9)
	patience, retries, burst := scale(slowed, d.spread(1.2, 4)), 2*d.random.IntN(2), d.spread(2, 20)*crowd*d.slowdown
	busier := max(d.spread(0.3, 3), 1)
	for i, r := range d.routes {
		f, usual := &d.Flows[i], d.shape.service(r.cost)
		switch d.Family {
		case "impatient":
			f.Timeout, f.Retries, f.Rate = patience, retries, Steady(f.Rate(0)).Then(d.EventAt, busier*f.Rate(0))
		case "slower-then-bursts":
			f.ClumpAt, f.Clump = d.EventAt+period/3, 1+int(burst*r.share)
		case "flapping":
			f.Service = usual.Times(func(at time.Duration) float64 {
				return math.Pow(d.slowdown, float64(max(at-d.EventAt+period, 0)/period%2))
			})
		case "cache-misses":
			missed := f.Service
			f.Service = func(at time.Duration, random *rand.Rand) time.Duration {
				if random.Float64() < share {
					return missed(at, random)
				}
				return usual(at, random)
			}
		case "outage":
			f.Hanging = Steady(0).Then(d.EventAt, 1).Then(d.EventAt+period, 0)
		case "long-polls":
			f.Job = Job{Workers: 1 + int(f.Rate(0)*r.cost.Seconds()), Calls: math.MaxInt}
		}
	}
	if d.Workers = 0; d.Family == "impatient" {
		d.Duration = min(d.Duration, d.EventAt+max(100*patience, (d.Duration-d.EventAt)/4))
	}
}
