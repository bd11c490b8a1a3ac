//go:build !race

// The simulation runs on one goroutine, so the race detector would only slow it.

package sim

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

var (
	first = flag.Uint64("first", 0, "the survey's first seed")
	count = flag.Uint64("count", 40, "the survey's services in each family")
	trace = flag.Bool("trace", false, "print the engine's log and a timeline for each service of the survey")
)

type tally struct {
	mu                   sync.Mutex
	played, held, severe int
}

// survey plays each family's services beside the bare server, and logs those that miss.
func survey(t *testing.T, families []Family) (guarded, unguarded *tally) {
	guarded, unguarded = new(tally), new(tally)
	for _, family := range families {
		t.Run(string(family), func(t *testing.T) {
			before := guarded.held
			t.Cleanup(func() { t.Logf("%s holds on %d of %d", family, guarded.held-before, *count) })
			for half := range uint64(2) {
				t.Run(fmt.Sprint(half), func(t *testing.T) {
					t.Parallel()
					for seed := *first + half; seed < *first+*count; seed += 2 {
						play(t, NewDraw(family, seed), guarded, unguarded)
					}
				})
			}
		})
	}
	if guarded.played == 0 {
		t.Skip("no family was selected")
	}
	return guarded, unguarded
}

func play(t *testing.T, d Draw, guarded, unguarded *tally) {
	var control Result
	if slices.Contains(Healthy, d.Family) || d.Seed%4 == 0 {
		control = bare(d.Scenario)
		unguarded.add(d.Judge(control, control))
	}
	if *trace {
		d.Trace = func(line string) { fmt.Println(line) }
	}
	got := Run(d.Scenario)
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

func bare(s Scenario) Result {
	s.Bare = true
	return Run(s)
}

// The bounds leave room for three standard deviations of chance, so that other
// seeds, or a change that only reorders events, pass too.

func TestRandomHealthyServicesAreUnharmed(t *testing.T) {
	guarded, _ := survey(t, Healthy)
	t.Logf("%d of %d are unharmed", guarded.held, guarded.played)
	assert.GreaterOrEqual(t, guarded.share(), 0.975)
	assert.LessOrEqual(t, guarded.severe, 1+guarded.played/400, "services that lose over 5%")
}

func TestRandomOverloadedServicesAreProtected(t *testing.T) {
	guarded, unguarded := survey(t, Overloaded)
	t.Logf("%d of %d are protected", guarded.held, guarded.played)
	assert.GreaterOrEqual(t, guarded.share(), 0.9)
	assert.Less(t, unguarded.share(), 0.15, "control")
}
