package sim

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/headgate-go/headgate/priority"
)

// Family is a kind of event that happens to a service.
type Family string

// The bare server gets through the Healthy and Roomy families, and collapses in the Overloaded.
var (
	Healthy = []Family{"steady", "bursts", "spike", "job", "step", "hiccup", "slower-with-room", "slower-by-degrees", "slower-and-busier", "delayed", "hung-shard", "pause"}
	// In the Roomy families the dependency has no bound, so that no limit can help.
	Roomy      = []Family{"impatient", "slower-then-bursts", "flapping", "cache-misses", "outage", "long-polls"}
	Overloaded = []Family{"overload", "mild", "slower-and-full", "storm", "dear-route", "bystander"}
)

// Draw is a service made at random, with one event that begins at EventAt.
type Draw struct {
	Scenario
	Family  Family
	EventAt time.Duration

	random   *rand.Rand
	routes   []drawnRoute
	shape    shape
	named    bool
	untold   bool
	timeout  time.Duration
	load     float64 // before the event, as a share of the capacity
	peak     float64 // in the event
	slowdown float64
}

type drawnRoute struct {
	cost  time.Duration
	share float64 // of the requests
	aside bool
}

type shape struct {
	name    string
	service func(time.Duration) Service
	longest float64 // over the mean
}

var shapes = []shape{{"fixed", Fixed, 1.1}, {"exponential", Exponential, 7}, {"log-normal", LogNormal, 10}, {"cached", Cached, 7}}

// NewDraw returns the family's service for a seed. It has 2 to 300 workers and
// up to six routes of 1 ms to 30 s, and is small enough to play in a moment.
func NewDraw(family Family, seed uint64) Draw {
	hash := fnv.New64()
	hash.Write([]byte(family))
	random := rand.New(rand.NewPCG(seed, hash.Sum64()))
	for {
		d := Draw{Scenario: Scenario{Seed: seed}, Family: family, random: random, slowdown: 1}
		d.drawService()
		d.drawEvent()
		busiest := max(d.peak, d.load, 0.8) * d.capacity()
		if d.Workers == 0 { // a dependency with no bound has no capacity to go by
			for _, flow := range d.Flows {
				busiest += flow.Rate(d.Duration)
			}
		}
		if busiest*d.Duration.Seconds() <= 50_000 && d.Duration <= 20*time.Minute && (d.Crowding == 0 || d.Workers >= 10) {
			return d
		}
	}
}

// spread draws evenly on a logarithmic scale.
func (d *Draw) spread(low, high float64) float64 { return low * math.Pow(high/low, d.random.Float64()) }

func (d *Draw) floods() bool { return d.Family == "dear-route" || d.Family == "bystander" }

func (d *Draw) drawService() {
	d.Workers, d.Heedful = int(d.spread(2, 300)), true
	d.shape, d.named, d.untold = shapes[d.random.IntN(len(shapes))], d.floods() || d.random.IntN(3) > 0, d.random.IntN(3) == 0
	d.load = 0.3 + 0.4*d.random.Float64()
	routes := []int{1, 1, 3, 6}[d.random.IntN(4)]
	switch kind := d.random.IntN(5); {
	case d.floods():
		routes, d.Heedful = 3, kind < 3
	case kind == 0:
		d.Heedful = false
	case slices.Contains(Roomy, d.Family):
	case kind == 1:
		d.Crowding = 0.2
	case kind == 2:
		d.Commit, d.PerRow, routes = true, []float64{0, 0.5, 0.8}[d.random.IntN(3)], 1
		d.shape = shape{"fixed", Fixed, 2} // a request may just miss a commit
	}
	cheapest, dearest, total := d.spread(0.001, 1), d.spread(5, 30), 0.0
	for i := range routes {
		cost := cheapest * math.Pow(dearest, float64(i)/float64(max(routes-1, 1)))
		aside := i == 1 && !d.floods() && d.random.IntN(2) == 0 || d.Family == "bystander" && i < routes-1
		d.routes = append(d.routes, drawnRoute{scale(time.Second, cost), d.spread(0.5, 2) / math.Sqrt(cost), aside})
		total += d.routes[i].share
	}
	for i := range d.routes {
		d.routes[i].share /= total
	}
}

// capacity is the number of requests a second that fill the backend before the event.
func (d *Draw) capacity() float64 {
	var cost float64
	for _, r := range d.routes {
		if !r.aside {
			cost += r.share * r.cost.Seconds()
		}
	}
	return float64(d.Workers) / cost
}

func (d *Draw) dearest() time.Duration { return d.routes[len(d.routes)-1].cost }

func (d *Draw) drawEvent() {
	switch d.peak = d.load; d.Family {
	case "step":
		d.load, d.peak = d.spread(0.05, 0.2), d.spread(0.6, 0.8)
	case "spike":
		d.load, d.peak = d.spread(0.1, 0.5), d.spread(1.5, 4)
	case "job":
		d.load = d.spread(0.05, 0.3)
		d.peak = d.load
	case "slower-with-room", "slower-by-degrees", "delayed", "impatient", "slower-then-bursts", "flapping", "cache-misses", "long-polls":
		d.slowdown = d.spread(2, 20)
		d.Workers, d.load, d.peak = int(float64(d.Workers)*d.slowdown), d.load/d.slowdown, d.load/d.slowdown
	case "slower-and-busier":
		d.slowdown = d.spread(2, 6)
		d.Workers, d.peak = int(float64(d.Workers)*d.slowdown), d.load/d.slowdown
		d.load = d.peak / d.spread(1.5, 5)
	case "overload", "dear-route", "bystander":
		d.peak = d.spread(1.5, 5)
	case "mild":
		d.peak = d.spread(1.1, 1.4)
	case "slower-and-full":
		d.load, d.peak, d.slowdown = 0.7, 0.7, d.spread(2, 6)
	case "storm":
		d.load, d.peak = 0.7, 0.7
	}
	d.timeout = scale(d.dearest(), d.spread(4, 20)*d.slowdown*d.shape.longest)
	d.EventAt = max(d.timeout, scale(time.Second, 500/(d.load*d.capacity())))
	d.Duration = d.EventAt + max(8*d.timeout, scale(time.Second, 2000/(d.peak*d.capacity())))
	switch d.StallAt = d.EventAt; d.Family {
	case "hiccup":
		d.StallFor = scale(d.timeout, d.spread(0.1, 0.6))
	case "pause":
		d.PauseAt, d.PauseFor = d.EventAt, scale(d.timeout, d.spread(0.1, 0.6))
	case "storm":
		d.StallFor = scale(d.timeout, d.spread(2, 6))
		d.Duration += d.StallFor
	}
	if d.drawFlows(); slices.Contains(Roomy, d.Family) {
		d.drawRoomy()
	}
}

func (d *Draw) drawFlows() {
	load, slowdown := Steady(d.load).Then(d.EventAt, d.peak), Steady(1).Then(d.EventAt, d.slowdown)
	backlog := d.spread(0.03, 0.2) * d.timeout.Seconds() * d.capacity() // that callers can wait out
	template := Flow{Timeout: d.timeout, Untold: d.untold}
	switch d.Family {
	case "spike":
		load = load.Then(d.EventAt+scale(d.timeout, d.spread(0.05, 0.4)/(d.peak-1)), d.load)
	case "slower-by-degrees":
		ramp := scale(d.timeout, d.spread(0.5, 6))
		slowdown = func(at time.Duration) float64 {
			return math.Pow(d.slowdown, min(max(float64(at-d.EventAt)/float64(ramp), 0), 1))
		}
	case "hung-shard":
		template.Hanging = Steady(0).Then(d.EventAt, d.spread(0.05, 0.6))
	case "storm":
		template.Retries = 3
	case "dear-route", "bystander":
		load = Steady(d.load)
	}
	capacity := d.capacity()
	for i, r := range d.routes {
		flow := template
		flow.Aside, flow.Service = r.aside, d.shape.service(r.cost)
		flow.Rate = func(at time.Duration) float64 { return load(at) * capacity * r.share }
		if d.named {
			flow.Route = fmt.Sprint(i)
		}
		switch {
		case r.aside:
		case d.Family == "delayed": // by the same time for every request, as a longer network path does
			flow.Service = flow.Service.Plus(d.EventAt, scale(d.routes[0].cost, d.slowdown-1))
		default:
			flow.Service = flow.Service.Times(slowdown)
		}
		if d.Family == "bursts" {
			flow.ClumpAt, flow.Clump = d.EventAt, 1+int(backlog*r.share)
		}
		d.Flows = append(d.Flows, flow)
	}
	switch extra := d.Flows[len(d.Flows)-1]; {
	case d.floods():
		extra.Level, extra.Rate = Only(priority.Normal), Steady(0).Then(d.EventAt, (d.peak-d.load)*float64(d.Workers)/d.dearest().Seconds())
		d.Flows = append(d.Flows, extra)
	case d.Family == "job":
		perSecond := float64(d.Workers) / d.dearest().Seconds()
		extra.Level = Only(priority.Normal)
		extra.Job = Job{d.EventAt, d.Workers + int(backlog*perSecond/capacity), int(perSecond * (d.Duration - d.EventAt).Seconds() / 2)}
		d.Flows = append(d.Flows, extra)
	}
}

func (d Draw) String() string {
	return fmt.Sprintf("%s %d: %+v, %d routes up to %v %s, named %t, untold %t, timeout %v, load %.2f to %.2f, %.1f times slower",
		d.Family, d.Seed, d.Backend, len(d.routes), d.dearest(), d.shape.name, d.named, d.untold, d.timeout, d.load, d.peak, d.slowdown)
}
