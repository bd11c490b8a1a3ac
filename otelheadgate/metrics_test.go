package otelheadgate_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/metrics"
	"github.com/headgate-go/headgate/otelheadgate"
	"github.com/headgate-go/headgate/outbound"
)

// scrape returns each series with its type, labels and value.
func scrape(t *testing.T, registry prometheus.Gatherer) (all []string) {
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, f := range families {
		for _, m := range f.GetMetric() {
			line := fmt.Sprint(f.GetName(), " ", f.GetType())
			for _, label := range m.GetLabel() {
				line += " " + label.GetName() + "=" + label.GetValue()
			}
			line += fmt.Sprint(" ", m.GetCounter().GetValue()+m.GetGauge().GetValue()+m.GetHistogram().GetSampleSum())
			for _, b := range m.GetHistogram().GetBucket() {
				line += fmt.Sprintf(" %v:%d", b.GetUpperBound(), b.GetCumulativeCount())
			}
			all = append(all, line)
		}
	}
	return all
}

func TestMetricsReachPrometheusAsThoseOfPackageMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctrl := newController(t, admission.Config{MaxConcurrency: 1, MaxWait: time.Second})
		policies := []*outbound.Policy{newPolicy(t, "stock"), newPolicy(t, "tax")}
		direct, viaOTel := prometheus.NewRegistry(), prometheus.NewRegistry()
		require.NoError(t, metrics.Register(direct, ctrl))
		require.NoError(t, metrics.RegisterOutbound(direct, policies...))
		reader, err := exporter.New(exporter.WithRegisterer(viaOTel), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
		require.NoError(t, err)
		telemetry, err := otelheadgate.New(metric.NewMeterProvider(metric.WithReader(reader)), ctrl, policies...)
		require.NoError(t, err)

		holder, err := ctrl.Acquire(t.Context(), admission.Request{Group: "\xff"})
		require.NoError(t, err)
		time.AfterFunc(40*time.Millisecond, func() { holder.Release(admission.Failed) })
		httpmw.New(ctrl, httpmw.Config{OnDecision: telemetry.OnDecision})(http.NotFoundHandler()).
			ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
		time.Sleep(time.Minute)

		got := scrape(t, viaOTel)
		assert.ElementsMatch(t, scrape(t, direct), got)
		assert.Contains(t, got, "headgate_requests_total COUNTER 2")
		assert.Contains(t, strings.Join(got, "\n"), "headgate_queue_wait_seconds HISTOGRAM 0.04 ")

		require.NoError(t, telemetry.Close())
		assert.NotContains(t, scrape(t, viaOTel), "headgate_requests_total COUNTER 2")
	})
}

func TestNewReportsMistakes(t *testing.T) {
	_, err := otelheadgate.New(nil, nil)
	assert.ErrorContains(t, err, "not nil")
	_, err = otelheadgate.New(noop.NewMeterProvider(), nil, newPolicy(t, "tax"), newPolicy(t, "tax"))
	assert.ErrorContains(t, err, `two policies are named "tax"`)
}

func TestOnlyTheAPIIsImported(t *testing.T) {
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.NotRegexp(t, `opentelemetry.io/(otel/sdk|otel/exporters|contrib)|prometheus`, string(imports))
}
