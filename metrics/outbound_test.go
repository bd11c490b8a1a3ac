package metrics_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/metrics"
	"github.com/headgate-go/headgate/outbound"
)

func TestOutboundSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tax, err := outbound.New(outbound.Config{Name: "tax", MaxConcurrency: 10, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		idle, err := outbound.New(outbound.Config{Name: "idle"})
		require.NoError(t, err)
		reg := prometheus.NewPedanticRegistry()
		require.NoError(t, metrics.RegisterOutbound(reg, tax, idle))
		assert.ErrorContains(t, metrics.RegisterOutbound(reg, tax), `"tax"`)
		assert.Error(t, metrics.RegisterOutbound(reg, nil))

		for range 30 {
			rate, err := outbound.Do(t.Context(), tax, outbound.Read, func(context.Context) (int, error) { return 0, errors.New("down") })
			_, err = outbound.Fallback(rate, err, func() (int, time.Time, error) { return 20, time.Now(), nil })
			require.NoError(t, err)
		}

		families, err := reg.Gather()
		require.NoError(t, err)
		var text strings.Builder
		for _, family := range families {
			_, err := expfmt.MetricFamilyToText(&text, family)
			require.NoError(t, err)
		}
		for _, line := range []string{
			`calls_total{dependency="tax"} 30`,
			`calls_total{dependency="idle"} 0`,
			`attempts_total{dependency="tax"} 20`,
			`retries_total{dependency="tax"} 3`,
			`failures_total{dependency="tax",reason="failed"} 16`,
			`retries_denied_total{dependency="tax"} 15`,
			`hedges_total{dependency="tax"} 0`,
			`throttled_ratio{dependency="tax",priority="normal"} 0`,
			`would_fail_total{dependency="tax",reason="timeout"} 0`,
			`failures_total{dependency="tax",reason="breaker_open"} 14`,
			`degraded_total{dependency="tax"} 30`,
			`retry_budget{dependency="tax"} 0`,
			`retry_budget{dependency="idle"} 3`,
			`breaker_state{dependency="tax",state="open"} 1`,
			`breaker_state{dependency="tax",state="closed"} 0`,
			`breaker_openings_total{dependency="tax"} 1`,
			`in_flight{dependency="tax"} 0`,
			`max_concurrency{dependency="tax"} 10`,
		} {
			assert.Contains(t, text.String(), "headgate_outbound_"+line+"\n")
		}
		problems, err := testutil.GatherAndLint(reg)
		require.NoError(t, err)
		assert.Empty(t, problems)
	})
}
