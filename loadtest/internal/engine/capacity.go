package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

var errNoSuccess = errors.New("no request succeeded")

// Capacity returns the highest rate at which the server serves the plan's whole
// mix. It runs a closed loop for the given time, of which the first quarter is a
// warm-up. A worker repeats a failed request until it succeeds: otherwise a
// server that refuses the expensive requests would seem to be a faster one.
//
// With zero workers it tries 4, 16, 64 and so on, until more workers bring less
// than a tenth more. The hooks are called as in [Run], for each try anew.
func Capacity(ctx context.Context, plan Plan, workers int, duration time.Duration) (float64, error) {
	plan.Callers, plan.Stages = untilServed, []Stage{{Duration: duration}}
	var best float64
	for plan.Workers = cmp.Or(workers, 4); plan.Workers <= cmp.Or(workers, 4096); plan.Workers *= 4 {
		rate, err := throughput(ctx, plan)
		if err != nil && (best == 0 || !errors.Is(err, errNoSuccess)) {
			return 0, err
		}
		if rate < best*1.1 {
			return max(rate, best), nil
		}
		best = rate
	}
	return best, nil
}

func throughput(ctx context.Context, plan Plan) (float64, error) {
	result, err := Run(ctx, plan)
	switch {
	case err != nil:
		return 0, err
	case result.Interrupted:
		return 0, context.Cause(ctx)
	case len(result.Invalid) > 0:
		return 0, errors.New(result.Invalid[0].String())
	}
	if rate := result.Window(result.Duration/4, result.Duration).Throughput(); rate > 0 {
		return rate, nil
	}
	seen := slices.Collect(maps.Keys(result.Errors))
	for name, tally := range result.ByName {
		for outcome, n := range tally {
			seen = append(seen, fmt.Sprintf("%d of %q ended as %s", n, name, outcome))
		}
	}
	slices.Sort(seen)
	return 0, fmt.Errorf("%w after the warm-up: %s", errNoSuccess, strings.Join(seen, "; "))
}
