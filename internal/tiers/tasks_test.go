//go:build !race

package tiers

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

// overload is a fleet of edges whose tasks overload one backend.
type overload struct {
	edges int
	task
	load float64
}

// figures are of an overload from its third second on. Rates are shares of the
// backend's capacity.
type figures struct {
	goodput, worstSecond, critical float64
	offered                        float64
	edgeGauge, backendGauge        float64
}

func (o overload) run(t *testing.T, without ...string) (f figures) {
	const calm, settled, end = 2, 4, 12
	synctest.Test(t, func(t *testing.T) {
		s := newSystem(t, without...)
		backend := s.backend(slots)
		edges, tasks := s.fleet(o.edges, o.task, backend), capacity/o.calls()
		normal := s.send(at(priority.Normal, edges), phase{calm, 0.45 * tasks}, phase{end - calm, 0.9 * o.load * tasks})
		critical := s.send(at(priority.Critical, edges), phase{calm, 0.05 * tasks}, phase{end - calm, 0.1 * o.load * tasks})
		var offered, goodput, gauge []float64
		for second := settled; second < end; second++ {
			s.until(second)
			before := backend.arrived.Load()
			s.until(second + 1)
			offered = append(offered, float64(backend.arrived.Load()-before)/capacity)
			gauge = append(gauge, backend.ctrl.Stats().Load)
		}
		f.backendGauge = sum(gauge[1:]) / (end - settled - 1) // one reading varies too much, and the first still rises
		for _, edge := range s.servers[1:] {
			f.edgeGauge = max(f.edgeGauge, edge.ctrl.Stats().Load)
		}
		s.active.Wait()
		for second := settled; second < end; second++ {
			goodput = append(goodput, (normal.won[second]+critical.won[second])/tasks)
		}
		f.goodput, f.worstSecond, f.critical = sum(goodput)/(end-settled), slices.Min(goodput), critical.success(settled)
		f.offered = sum(offered) / (end - settled)
		t.Logf("without %q: %+.3v", without, f)
	})
	return f
}

func TestTasksShareOneFate(t *testing.T) {
	for _, o := range []overload{{1, task{1, 1}, 4}, {3, task{4, 1}, 2}, {8, task{4, 1}, 3}, {3, task{1, 4}, 2}, {3, task{1, 8}, 3}} {
		t.Run(fmt.Sprintf("%d edges, %dx%d calls", o.edges, o.rounds, o.width), func(t *testing.T) {
			f := o.run(t)
			assert.Greater(t, f.goodput, 0.85)
			assert.Greater(t, f.worstSecond, 0.5)
			assert.Greater(t, f.critical, 0.97)
			assert.Less(t, f.offered, 1.6)
			assert.InEpsilon(t, o.load, f.backendGauge, 0.35, "the backend knows what callers hold back")
			assert.Less(t, f.edgeGauge, 0.8*f.backendGauge, "more edges would not help")
		})
	}
}

func TestControlsWithoutCohortsOrCutoffs(t *testing.T) {
	// A few edges would each see enough load to find a limit of their own, in some runs.
	wide := overload{20, task{1, 8}, 3}
	assert.Less(t, wide.run(t, wire.Cohort).goodput, 0.6*wide.run(t).goodput)

	f := overload{20, task{1, 1}, 4}.run(t, wire.Cutoff)
	assert.Greater(t, f.offered, 1.6)
	assert.Greater(t, f.goodput, 0.85, "a caller that is told nothing is still served")
}

func TestTasksDoAsWellAsANeighboursSingleCalls(t *testing.T) {
	ratio := func(without ...string) (ratio float64) {
		synctest.Test(t, func(t *testing.T) {
			s := newSystem(t, without...)
			backend := s.backend(slots)
			ours := s.send(at(priority.Normal, s.fleet(2, task{4, 1}, backend)), phase{20, 0.1 * capacity})
			theirs := s.send(visit(backend, "/work"), phase{2, 0}, phase{18, 2 * capacity})
			s.active.Wait()
			t.Logf("without %q: ours %.2f, the neighbour's %.2f", without, ours.success(4), theirs.success(4))
			ratio = ours.success(4) / theirs.success(4)
		})
		return ratio
	}
	assert.InDelta(t, 0.95, ratio(), 0.25)
	assert.Less(t, ratio(wire.Cohort), 0.4, "control")
}

func TestAMiddleTierPassesRefusalsUp(t *testing.T) {
	run := func(without ...string) (goodput float64, openings uint64, gauges []float64) {
		synctest.Test(t, func(t *testing.T) {
			s := newSystem(t, without...)
			toBackend, _ := s.client(s.backend(slots))
			toMiddle, policy := s.client(s.serve(httpmw.Config{Trusted: trustAll}, task{2, 1}.handler(toBackend)))
			edge := s.serve(httpmw.Config{}, task{2, 1}.handler(toMiddle))
			tasks := s.send(visit(edge, "/"), phase{2, capacity / 8}, phase{10, capacity})
			s.until(12)
			for _, server := range s.servers {
				gauges = append(gauges, server.ctrl.Stats().Load)
			}
			s.active.Wait()
			goodput, openings = tasks.goodput(4)/(capacity/4), policy.Stats().BreakerOpenings
			t.Logf("without %q: goodput %.2f, the breaker opened %d times, gauges %.1f", without, goodput, openings, gauges)
		})
		return goodput, openings, gauges
	}
	goodput, openings, gauges := run()
	assert.Greater(t, goodput, 0.75)
	assert.Zero(t, openings)
	assert.Greater(t, gauges[0], 2.0)
	assert.Less(t, max(gauges[1], gauges[2]), gauges[0]/2)

	_, _, gauges = run(wire.Cutoff)
	assert.Greater(t, max(gauges[1], gauges[2]), gauges[0]/2, "control")
}

// A task's last call runs out of time while the first calls of others have waited longer.
func TestTasksThatLeaveFromTheMiddleOfAQueueAreLosses(t *testing.T) {
	turnsRound := func(cohort priority.Cohort) (lifo bool) {
		synctest.Test(t, func(t *testing.T) {
			ctrl, err := admission.New(admission.Config{MaxConcurrency: 1, Logger: discard})
			require.NoError(t, err)
			defer ctrl.Close()
			permit, err := ctrl.Acquire(t.Context(), admission.Request{})
			require.NoError(t, err)
			defer permit.Release(admission.Succeeded)
			for _, wait := range append([]time.Duration{time.Second}, slices.Repeat([]time.Duration{workTime}, 8)...) {
				ctx, leave := context.WithCancel(t.Context())
				defer leave()
				time.AfterFunc(wait, leave)
				go func() { _, _ = ctrl.Acquire(ctx, admission.Request{Cohort: cohort}) }()
				time.Sleep(2 * workTime)
			}
			lifo = ctrl.Stats().Groups[0].LIFO
			time.Sleep(time.Second)
		})
		return lifo
	}
	assert.True(t, turnsRound(500))
	assert.False(t, turnsRound(0), "single calls that leave so soon are only impatient")
}

func TestAFewImpatientTasksDoNotTurnASpikeIntoAnOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSystem(t)
		client, _ := s.client(s.backend(slots))
		waiting := func(wait time.Duration) func(context.Context) bool {
			return func(context.Context) bool {
				ctx, cancel := context.WithTimeout(t.Context(), wait)
				defer cancel()
				return get(ctx, client, "/work")
			}
		}
		patient := s.send(waiting(10*time.Second), phase{2, capacity / 2}, phase{1, 2 * capacity}, phase{3, capacity / 2})
		s.send(waiting(3*workTime), phase{6, capacity / 25})
		s.active.Wait()
		assert.InDelta(t, 1, patient.success(0), 0)
	})
}

// The time in a limiting dependency is excused, but no other time.
func TestAnEdgeStillProtectsItsOwnPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSystem(t)
		backend, own := s.backend(slots), pool(slots/4)
		client, _ := s.client(backend)
		edge := s.serve(httpmw.Config{}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !get(r.Context(), client, "/work") {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			own(w, r)
		}))
		s.send(visit(backend, "/work"), phase{2, 0}, phase{14, 1.2 * capacity})
		tasks := s.send(visit(edge, "/"), phase{2, capacity / 8}, phase{14, capacity})
		s.active.Wait()
		t.Logf("goodput %.2f", tasks.goodput(10)/(capacity/4))
		assert.Greater(t, tasks.goodput(10), 0.4*capacity/4)
	})
}
