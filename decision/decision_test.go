package decision_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/decision"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/priority"
)

func guarded(t *testing.T, settings admission.Config, config httpmw.Config) (*admission.Controller, func(context.Context)) {
	ctrl, err := admission.New(settings)
	require.NoError(t, err)
	t.Cleanup(func() { ctrl.Close() })
	config.Route = func(*http.Request) string { return "pay" }
	handler := httpmw.New(ctrl, config)(http.NotFoundHandler())
	return ctrl, func(ctx context.Context) {
		r := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
		r.Header.Set("X-Request-Priority", "high")
		r.Header.Set("X-Request-Attempt", "2")
		handler.ServeHTTP(httptest.NewRecorder(), r)
	}
}

func TestTheCallbackAndEveryCaptureLearnTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var called decision.Record
		ctrl, send := guarded(t, admission.Config{MaxConcurrency: 1, MaxWait: time.Second, Logger: slog.New(slog.DiscardHandler)}, httpmw.Config{
			Trusted:    func(*http.Request) bool { return true },
			OnDecision: func(_ context.Context, r decision.Record) { called = r },
		})
		for held, want := range map[time.Duration]decision.Record{
			300 * time.Millisecond: {Wait: 300 * time.Millisecond},
			3 * time.Second:        {Wait: time.Second, Refused: true, Reason: admission.QueueTimeout},
		} {
			holder, err := ctrl.Acquire(t.Context(), admission.Request{})
			require.NoError(t, err)
			time.AfterFunc(held, func() { holder.Release(admission.Succeeded) })
			ctx, outer := decision.Capture(t.Context())
			ctx, inner := decision.Capture(ctx)
			send(ctx)

			assert.InDelta(t, want.Wait, called.Wait, float64(50*time.Millisecond))
			want.Wait, want.Priority, want.Route, want.Attempt = called.Wait, priority.High, "pay", 2
			assert.Equal(t, want, called)
			for _, decided := range []func() (decision.Record, bool){outer, inner} {
				got, ok := decided()
				assert.True(t, ok)
				assert.Equal(t, want, got)
			}
			time.Sleep(time.Minute)
		}
	})
}

func TestACallbackThatPanicsLeaksNoSlot(t *testing.T) {
	ctrl, send := guarded(t, admission.Config{}, httpmw.Config{OnDecision: func(context.Context, decision.Record) { panic("bug") }})
	assert.Panics(t, func() { send(t.Context()) })
	assert.Zero(t, ctrl.Stats().InFlight)
}

func TestPrioritiesThatKeepBeingIgnoredGetOneWarning(t *testing.T) {
	for trusted, warnings := range map[bool]int{false: 1, true: 0} {
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			_, send := guarded(t, admission.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))},
				httpmw.Config{Trusted: func(*http.Request) bool { return trusted }})
			send(t.Context())
			synctest.Wait()
			assert.Empty(t, log.String())
			for range 500 {
				send(t.Context())
			}
			synctest.Wait()
			assert.Equal(t, warnings, strings.Count(log.String(), "set Trusted"))
		})
	}
}
