package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/priority"
)

func bucket(critical, normal int64) engine.Bucket {
	const ok, failed = engine.Outcome(engine.OK), engine.Outcome(engine.Refused)
	requests := engine.Table{
		priority.Critical: {ok: critical, failed: 12 - critical},
		priority.Normal:   {ok: normal, failed: 108 - normal},
	}
	return engine.Bucket{Requests: requests, Attempts: requests, FirstTry: critical + normal, Answered: critical + normal}
}

func TestJudge(t *testing.T) {
	healthy, shedding, collapsed := bucket(12, 108), bucket(12, 80), bucket(0, 2)
	for name, c := range map[string]struct {
		alone, after engine.Bucket
		control      bool
		want         results.Verdict
	}{
		"the survivor holds":          {alone: shedding, after: healthy, want: results.Passed},
		"it is dragged down":          {alone: bucket(12, 30), after: healthy, want: results.Missed},
		"it sheds critical requests":  {alone: bucket(9, 83), after: healthy, want: results.Missed},
		"the fleet does not recover":  {alone: shedding, after: shedding, want: results.Missed},
		"the control is dragged down": {alone: collapsed, after: collapsed, control: true, want: results.Passed},
		"the control holds":           {alone: shedding, after: healthy, control: true, want: results.Missed},
	} {
		run := results.Run{Control: c.control, Faults: []results.Fault{{Name: replicaKilled, Start: 3 * time.Second, End: 6 * time.Second}}}
		for _, b := range []engine.Bucket{healthy, c.alone, c.after} {
			for range 30 {
				run.Timeline, run.Duration = append(run.Timeline, b), run.Duration+engine.BucketWidth
			}
		}
		file := &results.File{Capacity: 1000}
		judgeFleet(file, &run)
		assert.Equal(t, c.want, results.Overall(file), "%s: %v", name, file.Checks)
	}
}
