package outbound_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/outbound"
)

var (
	errDown     = errors.New("down")
	errDeclined = errors.New("card declined")

	answered = outbound.Result{Outcome: outbound.Answered}
	failed   = outbound.Result{Err: errDown}
	unsent   = outbound.Result{Outcome: outbound.Unsent, Err: errDown}
	refused  = outbound.Result{Outcome: outbound.Refused, Err: errDown}
)

func newPolicy(t testing.TB, cfg outbound.Config) *outbound.Policy {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	p, err := outbound.New(cfg)
	require.NoError(t, err)
	return p
}

// script makes a call whose attempts give the results in turn, repeating the last.
func script(ctx context.Context, p *outbound.Policy, effect outbound.Effect, results ...outbound.Result) (attempts int, err error) {
	err = p.Run(ctx, outbound.Call{Effect: effect}, func(outbound.Attempt) outbound.Result {
		attempts++
		return results[min(attempts, len(results))-1]
	})
	return attempts, err
}

func repeat(ctx context.Context, p *outbound.Policy, n int, result outbound.Result) {
	for range n {
		_, _ = script(ctx, p, outbound.Write, result)
	}
}

func hang(ctx context.Context) (int, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func failureOf(t *testing.T, err error) *outbound.Error {
	t.Helper()
	var failure *outbound.Error
	require.ErrorAs(t, err, &failure)
	require.NotEqual(t, errors.Is(err, outbound.ErrNotSent), errors.Is(err, outbound.ErrOutcomeUnknown))
	return failure
}

func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func TestNonsenseNamesTheField(t *testing.T) {
	for want, cfg := range map[string]outbound.Config{
		`Config.Name is "a\r\nb"`:      {Name: "a\r\nb"},
		`Config.Name is "tax\n"`:       {Name: "tax\n"},
		"Config.AttemptTimeout is -1s": {AttemptTimeout: -time.Second},
		"Config.AttemptTimeout is 2s":  {AttemptTimeout: 2 * time.Second, CallTimeout: time.Second},
		"Config.CallTimeout is -1s":    {CallTimeout: -time.Second},
		"Config.MaxAttempts is -1":     {MaxAttempts: -1},
		"Config.MaxAttempts is 1":      {MaxAttempts: 1, Hedge: true},
		"Config.MaxConcurrency is -1":  {MaxConcurrency: -1},
	} {
		_, err := outbound.New(cfg)
		assert.ErrorContains(t, err, want)
	}
}

func TestFirstAttemptTimeout(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	for name, c := range map[string]struct {
		cfg            outbound.Config
		effect         outbound.Effect
		deadline, want time.Duration
	}{
		"no deadline":                  {want: 2 * s},
		"short deadline":               {deadline: 250 * ms, effect: outbound.Read, want: 225 * ms},
		"long deadline, write":         {deadline: 60 * s, want: 59 * s},
		"long deadline, read":          {deadline: 10 * s, effect: outbound.Read, want: 4500 * ms},
		"long deadline, no retries":    {cfg: outbound.Config{MaxAttempts: 1}, deadline: 10 * s, effect: outbound.Read, want: 9 * s},
		"attempt ceiling":              {cfg: outbound.Config{AttemptTimeout: s}, deadline: 60 * s, effect: outbound.Read, want: s},
		"call ceiling":                 {cfg: outbound.Config{CallTimeout: 3 * s}, deadline: 60 * s, want: 3 * s},
		"short call":                   {cfg: outbound.Config{CallTimeout: s}, want: s},
		"attempt longer than the call": {cfg: outbound.Config{AttemptTimeout: 30 * s}, want: 30 * s},
	} {
		bubble(t, name, func(t *testing.T) {
			ctx := t.Context()
			if c.deadline > 0 {
				ctx = within(t, c.deadline)
			}
			got, err := outbound.Do(ctx, newPolicy(t, c.cfg), c.effect, func(ctx context.Context) (time.Duration, error) {
				due, _ := ctx.Deadline()
				return time.Until(due), nil
			})
			require.NoError(t, err)
			assert.Equal(t, c.want, got)
		})
	}
}

func TestRetriesAndWaitsFitInsideTheBudget(t *testing.T) {
	bubble(t, "no deadline", func(t *testing.T) {
		p, start := newPolicy(t, outbound.Config{}), time.Now()
		_, err := outbound.Do(t.Context(), p, outbound.Read, hang)
		assert.Equal(t, 5*time.Second, time.Since(start))
		assert.EqualValues(t, 3, p.Stats().Attempts)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, outbound.ErrOutcomeUnknown)
		assert.True(t, failureOf(t, err).Timeout())
	})
	bubble(t, "any deadline", func(t *testing.T) {
		for d := time.Microsecond; d < 24*time.Hour; d = d * 3 / 2 {
			for _, fn := range []func(context.Context) (int, error){hang, func(context.Context) (int, error) { return 0, errDown }} {
				ctx := within(t, d)
				_, err := outbound.Do(ctx, newPolicy(t, outbound.Config{}), outbound.Read, fn)
				require.Error(t, err)
				synctest.Wait()
				require.NoError(t, ctx.Err(), "a deadline of %v was used up", d)
			}
		}
	})
}

func TestDeadCallersSendNothing(t *testing.T) {
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	for ctx, want := range map[context.Context]error{canceled: context.Canceled, within(t, -time.Hour): context.DeadlineExceeded} {
		attempts, err := script(ctx, newPolicy(t, outbound.Config{}), outbound.Read, answered)
		assert.Zero(t, attempts)
		assert.ErrorIs(t, err, want)
		assert.ErrorIs(t, err, outbound.ErrNotSent)
	}
}

func TestAttemptContext(t *testing.T) {
	bubble(t, "children see the timeout", func(t *testing.T) {
		_, err := outbound.Do(t.Context(), newPolicy(t, outbound.Config{}), outbound.Write, func(ctx context.Context) (int, error) {
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			return hang(child)
		})
		assert.Equal(t, context.DeadlineExceeded, failureOf(t, err).Err)
	})
	bubble(t, "it has the caller's values and ends with the attempt", func(t *testing.T) {
		type key struct{}
		ctx, err := outbound.Do(context.WithValue(t.Context(), key{}, 7), newPolicy(t, outbound.Config{}), outbound.Read,
			func(ctx context.Context) (context.Context, error) { return ctx, nil })
		require.NoError(t, err)
		assert.Equal(t, 7, ctx.Value(key{}))
		assert.Equal(t, context.Canceled, ctx.Err())
		assert.Equal(t, 7, ctx.Value(key{}))
	})
}

func TestBulkhead(t *testing.T) {
	for size, wantSent := range map[int]int{10: 10, 0: 50} { // the default is the control
		synctest.Test(t, func(t *testing.T) {
			p := newPolicy(t, outbound.Config{MaxConcurrency: size})
			errs := make(chan error, 50)
			for range 50 {
				go func() {
					_, err := outbound.Do(t.Context(), p, outbound.Write, hang)
					errs <- err
				}()
			}
			synctest.Wait()
			assert.Equal(t, wantSent, p.Stats().InFlight)
			require.Len(t, errs, 50-wantSent)
			for i := range 50 {
				if err := <-errs; i < 50-wantSent {
					assert.Equal(t, outbound.ReasonBulkheadFull, failureOf(t, err).Reason)
					assert.ErrorIs(t, err, outbound.ErrNotSent)
				}
			}
			assert.Zero(t, p.Stats().InFlight)
		})
	}
}

func TestPanicFreesThePlace(t *testing.T) {
	p := newPolicy(t, outbound.Config{MaxConcurrency: 1})
	assert.PanicsWithValue(t, "boom", func() {
		_, _ = outbound.Do(t.Context(), p, outbound.Read, func(context.Context) (int, error) { panic("boom") })
	})
	assert.Zero(t, p.Stats().InFlight)
}

func TestHoldOutlastsTheCall(t *testing.T) {
	p := newPolicy(t, outbound.Config{MaxConcurrency: 1})
	var first, second outbound.Hold
	try := func(outbound.Attempt) outbound.Result { return answered }
	require.NoError(t, p.Run(t.Context(), outbound.Call{Hold: &first}, try))
	require.Error(t, p.Run(t.Context(), outbound.Call{Hold: &second}, try))
	second.Release()
	assert.Equal(t, 1, p.Stats().InFlight)
	first.Release()
	first.Release()
	assert.Zero(t, p.Stats().InFlight)
}

func TestAHoldThatNeverHadACall(t *testing.T) {
	var hold outbound.Hold
	hold.Responded()
	assert.ErrorIs(t, hold.Failure(refused), outbound.ErrOutcomeUnknown)
	assert.ErrorIs(t, hold.Failure(unsent), outbound.ErrNotSent)
	hold.Release()
}
