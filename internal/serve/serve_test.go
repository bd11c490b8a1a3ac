package serve

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/serve/servetest"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

func TestOnlyTheTrustedRaiseTheirPriority(t *testing.T) {
	for _, own := range priority.Levels() {
		for _, asked := range priority.Levels() {
			claims := wire.Claims{Priority: asked, HasPriority: true}
			friend := NewRequest(claims, own, 0, func() bool { return true })
			assert.Equal(t, asked, friend.Priority)
			assert.False(t, friend.HasIgnoredClaims())

			stranger := NewRequest(claims, own, 0, func() bool { return false })
			assert.Equal(t, min(own, asked), stranger.Priority)
			assert.Equal(t, asked > own, stranger.HasIgnoredClaims())
		}
	}
}

func TestDating(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(10 * 365 * 24 * time.Hour) // to a Unix time of ten digits
		now := time.Now()
		claims := wire.Claims{
			Timeout:      wire.Timespan{Left: 10 * time.Second, Set: true},
			ProxyTimeout: wire.Timespan{Left: 8 * time.Second, Set: true},
			Start:        fmt.Sprint(now.Add(-3 * time.Second).UnixNano()),
		}
		left := func(waited time.Duration, trusted bool) [2]time.Duration {
			request := NewRequest(claims, priority.Normal, waited, func() bool { return trusted })
			assert.Equal(t, !trusted, request.HasIgnoredClaims())
			return [2]time.Duration{request.due.whole.Sub(now) / time.Second, request.Deadline.Sub(now) / time.Second}
		}
		assert.Equal(t, [2]time.Duration{10, 8}, left(0, false), "a stranger's stamp")
		assert.Equal(t, [2]time.Duration{7, 7}, left(0, true))
		assert.Equal(t, [2]time.Duration{7, 6}, left(2*time.Second, true), "the stamp covers the time in the socket")
		assert.Equal(t, [2]time.Duration{5, 3}, left(5*time.Second, true))
	})
}

func TestHintsAreRoundedUpALittle(t *testing.T) {
	byStep := map[int]time.Duration{}
	for hint := time.Duration(1); hint < 17*time.Minute; hint += hint/300 + 1 {
		rounded, step := roundHint(hint)
		require.True(t, rounded >= hint && rounded <= hint+hint/32+time.Millisecond, "%v became %v", hint, rounded)
		if other, ok := byStep[step]; ok {
			require.Equal(t, other, rounded, "two hints share an answer")
		}
		byStep[step] = rounded
		again, sameStep := roundHint(rounded)
		require.True(t, again == rounded && sameStep == step, "%v", hint)
	}
	for _, hint := range []time.Duration{-1, 0, time.Hour, 1<<63 - 1} {
		_, step := roundHint(hint)
		assert.True(t, step >= 0 && step < hintSteps, "%v", hint)
	}
}

func admitCall(t *testing.T, admitter *Admitter) *Call {
	call := new(Call)
	require.NoError(t, admitter.Admit(t.Context(), t.Context(), &Request{}, call, nil))
	return call
}

func TestOnlySlowIOGivesUpTheSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctrl := servetest.Controller(t, 0)
		call := admitCall(t, NewAdmitter(ctrl))
		defer call.End(admission.Succeeded)
		holdsSlotThrough := func(d time.Duration) bool {
			defer call.BeginIO().End()
			time.Sleep(d)
			synctest.Wait()
			return ctrl.Stats().InFlight == 1
		}

		for range 100 {
			assert.True(t, holdsSlotThrough(time.Microsecond), "quick I/O")
			time.Sleep(time.Second)
		}
		paused := false
		for range 20 {
			paused = !holdsSlotThrough(time.Millisecond)
			assert.Equal(t, 1, ctrl.Stats().InFlight, "between reads")
		}
		assert.True(t, paused, "a trickle")
	})
}

func TestTheMonitorKeepsCountUnderConcurrentIO(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctrl := servetest.Controller(t, 0)
		admitter := NewAdmitter(ctrl)
		var calls []*Call
		for range 200 {
			calls = append(calls, admitCall(t, admitter))
		}
		var wg sync.WaitGroup
		for i, call := range calls {
			for direction := range 2 {
				wg.Go(func() {
					for range 5 {
						io := call.BeginIO()
						time.Sleep(time.Duration(i%9+direction) * time.Millisecond / 2)
						io.End()
					}
				})
			}
		}
		wg.Wait()
		assert.Equal(t, len(calls), ctrl.Stats().InFlight)
		for _, call := range calls {
			call.End(admission.Succeeded)
		}
		time.Sleep(2 * sweepEvery)
		assert.False(t, admitter.monitor.armed.Load(), "an idle monitor keeps waking up")
	})
}
