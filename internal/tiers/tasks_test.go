package tiers

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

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
	offered, busiestSecond         float64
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
		var offered, goodput []float64
		for second := settled; second < end; second++ {
			s.until(second)
			before := backend.arrived.Load()
			s.until(second + 1)
			offered = append(offered, float64(backend.arrived.Load()-before)/capacity)
		}
		f.backendGauge = backend.ctrl.Stats().Load
		for _, edge := range s.servers[1:] {
			f.edgeGauge = max(f.edgeGauge, edge.ctrl.Stats().Load)
		}
		s.active.Wait()
		for second := settled; second < end; second++ {
			goodput = append(goodput, (normal.won[second]+critical.won[second])/tasks)
		}
		f.goodput, f.worstSecond, f.critical = sum(goodput)/(end-settled), slices.Min(goodput), critical.success(settled)
		f.offered, f.busiestSecond = sum(offered)/(end-settled), slices.Max(offered)
		t.Logf("without %q: %+.3v", without, f)
	})
	return f
}

func TestTasksShareOneFate(t *testing.T) {
	for _, o := range []overload{{1, task{1, 1}, 4}, {8, task{4, 1}, 3}, {3, task{1, 4}, 2}, {3, task{1, 8}, 3}} {
		t.Run(fmt.Sprintf("%d edges, %dx%d calls", o.edges, o.rounds, o.width), func(t *testing.T) {
			f := o.run(t)
			assert.Greater(t, f.goodput, 0.85)
			_ = wire.Cohort
		})
	}
}
