//go:build !race

// The simulation runs on one goroutine, so the race detector would only slow it.

package sim

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

var (
	first = flag.Uint64("first", 0, "the first seed")
	count = flag.Uint64("count", 40, "the survey's services in each family")
	trace = flag.Bool("trace", false, "print the engine's log, and a timeline for each service of the survey")
)

// The simulation makes much garbage and keeps little.
func TestMain(m *testing.M) {
	debug.SetGCPercent(400)
	m.Run()
}

type tally struct {
	mu                   sync.Mutex
	played, held, severe int
}

// survey plays each family's services beside the bare server, and logs those that miss.
func survey(t *testing.T, families []Family, order Order, count uint64) (guarded, unguarded *tally) {
	guarded, unguarded = new(tally), new(tally)
	for _, family := range families {
		t.Run(string(family), func(t *testing.T) {
			before := tally{played: guarded.played, held: guarded.held}
			t.Cleanup(func() { t.Logf("%s holds on %d of %d", family, guarded.held-before.held, guarded.played-before.played) })
			var players sync.WaitGroup
			cores := make(chan struct{}, runtime.GOMAXPROCS(0))
			for seed := *first; seed < *first+count; seed++ {
				// A group commit has no order, and a shared backend no line to crowd.
				if d := NewDraw(family, seed); order == InOrder || (!d.Commit && (order == AtRandom || d.Crowding == 0)) {
					d.Order = order
					cores <- struct{}{}
					players.Go(func() {
						play(t, d, guarded, unguarded)
						<-cores
					})
				}
			}
			players.Wait()
		})
	}
	if guarded.played == 0 {
		t.Skip("no family was selected")
	}
	return guarded, unguarded
}

func play(t *testing.T, d Draw, guarded, unguarded *tally) {
	var control Result
	if !slices.Contains(Overloaded, d.Family) || d.Seed%4 == 0 {
		control = bare(d.Scenario)
		unguarded.add(d.Judge(control, control))
	}
	got := Run(traced(d.Scenario))
	v := d.Judge(got, control)
	if guarded.add(v); *trace {
		fmt.Println("event at", d.EventAt, got.Since(d.EventAt))
	}
	if v.Miss != "" || *trace {
		t.Logf("%s | %v", v.Miss, d)
	}
}

func (t *tally) add(v Verdict) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.played++; v.Miss == "" {
		t.held++
	}
	if v.Lost > 0.05 {
		t.severe++
	}
}

func (t *tally) share() float64 { return float64(t.held) / float64(t.played) }

func traced(s Scenario) Scenario {
	if *trace {
		s.Trace = func(line string) { fmt.Println(line) }
	}
	return s
}

func bare(s Scenario) Result {
	s.Bare = true
	return Run(s)
}

// The bounds leave room for three standard deviations of chance, so that other
// seeds, or a change that only reorders events, pass too.

func TestRandomHealthyServicesAreUnharmed(t *testing.T) {
	guarded, _ := survey(t, Healthy, InOrder, *count)
	t.Logf("%d of %d are unharmed", guarded.held, guarded.played)
	assert.GreaterOrEqual(t, guarded.share(), 0.975)
	assert.LessOrEqual(t, guarded.severe, 1+guarded.played/400, "services that lose over 5%")
}

func TestRandomDependenciesWithRoomAreLeftAlone(t *testing.T) {
	guarded, _ := survey(t, Roomy, InOrder, *count/4)
	t.Logf("%d of %d are unharmed", guarded.held, guarded.played)
	assert.GreaterOrEqual(t, guarded.share(), 0.85)
	assert.LessOrEqual(t, guarded.severe, 2+guarded.played/50, "services that lose over 5%")
}

func TestRandomOverloadedServicesAreProtected(t *testing.T) {
	guarded, unguarded := survey(t, Overloaded, InOrder, *count)
	t.Logf("%d of %d are protected", guarded.held, guarded.played)
	assert.GreaterOrEqual(t, guarded.share(), 0.9)
	assert.Less(t, unguarded.share(), 0.15, "control")
}

func TestRandomServicesThatAreNotServedInOrder(t *testing.T) {
	for _, c := range []struct {
		name      string
		order     Order
		protected float64
	}{{"at random", AtRandom, 0.75}, {"shared", Shared, 0.55}} {
		t.Run(c.name, func(t *testing.T) {
			healthy, _ := survey(t, Healthy, c.order, *count/8)
			guarded, unguarded := survey(t, Overloaded, c.order, *count/3)
			t.Logf("%d of %d are unharmed, and %d of %d protected", healthy.held, healthy.played, guarded.held, guarded.played)
			assert.GreaterOrEqual(t, healthy.share(), 0.95)
			assert.Zero(t, healthy.severe, "services that lose over 5%")
			assert.GreaterOrEqual(t, guarded.share(), c.protected)
			assert.Less(t, unguarded.share(), 0.25, "control")
		})
	}
}
