package otelheadgate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/series"
	"github.com/headgate-go/headgate/outbound"
)

const scope = "github.com/headgate-go/headgate/otelheadgate"

// Telemetry exports the metrics of a controller and of policies. Create it with [New].
type Telemetry struct {
	meter         metric.Meter
	waits         metric.Float64Histogram
	registrations []metric.Registration
}

// New registers the metrics of ctrl and of the policies with the provider, such
// as otel.GetMeterProvider(). The policies' names must differ. A program that
// only makes calls may pass a nil ctrl.
func New(provider metric.MeterProvider, ctrl *admission.Controller, policies ...*outbound.Policy) (*Telemetry, error) {
	if provider == nil || slices.Contains(policies, nil) {
		return nil, errors.New("otelheadgate: New needs a meter provider and policies, not nil")
	}
	t := &Telemetry{meter: provider.Meter(scope)}
	var errs []error
	if ctrl != nil {
		errs = append(errs, t.registerController(ctrl))
	}
	named := map[string]bool{}
	for _, p := range policies {
		if named[p.Name()] {
			errs = append(errs, fmt.Errorf("two policies are named %q", p.Name()))
		}
		named[p.Name()] = true
		errs = append(errs, register(t, series.Outbound, p.Stats, attribute.String("dependency", p.Name())))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, errors.Join(fmt.Errorf("otelheadgate: %w", err), t.Close())
	}
	return t, nil
}

// Close stops reading the controller and the policies.
func (t *Telemetry) Close() (err error) {
	for _, r := range t.registrations {
		err = errors.Join(err, r.Unregister())
	}
	return err
}

func (t *Telemetry) registerController(ctrl *admission.Controller) (err error) {
	// OpenTelemetry has no histogram that is read on collection, so OnDecision fills this one.
	var bounds []float64
	for _, b := range ctrl.Stats().Waits.Buckets {
		bounds = append(bounds, b.UpTo.Seconds())
	}
	name, unit := instrumentName(series.WaitName)
	t.waits, err = t.meter.Float64Histogram(name, unit, metric.WithDescription(series.WaitHelp), metric.WithExplicitBucketBoundaries(bounds...))
	return errors.Join(err, register(t, series.Server, series.BusiestRoutes(ctrl.Stats)))
}

// register has the families read from one snapshot on each collection.
func register[S any](t *Telemetry, families []series.Family[S], snapshot func() S, fixed ...attribute.KeyValue) error {
	instruments := make([]metric.Float64Observable, len(families))
	observables := make([]metric.Observable, len(families))
	for i, f := range families {
		var err error
		if name, unit := instrumentName(f.Name); f.IsCounter() {
			instruments[i], err = t.meter.Float64ObservableCounter(name, unit, metric.WithDescription(f.Help))
		} else {
			instruments[i], err = t.meter.Float64ObservableGauge(name, unit, metric.WithDescription(f.Help))
		}
		if err != nil {
			return err
		}
		observables[i] = instruments[i]
	}
	registration, err := t.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		s := snapshot()
		for i, f := range families {
			f.Read(&s, func(value float64, labels ...string) {
				attrs := slices.Clone(fixed)
				for j, label := range labels {
					attrs = append(attrs, attribute.String(f.Labels[j], label))
				}
				o.ObserveFloat64(instruments[i], value, metric.WithAttributes(attrs...))
			})
		}
		return nil
	}, observables...)
	if err == nil {
		t.registrations = append(t.registrations, registration)
	}
	return err
}

// instrumentName returns the name and unit that OpenTelemetry's Prometheus
// exporters turn back into the given Prometheus name, so that the same alerts work.
func instrumentName(prometheus string) (string, metric.InstrumentOption) {
	name, unit := strings.TrimSuffix(prometheus, "_total"), ""
	if short, ok := strings.CutSuffix(name, "_seconds"); ok {
		name, unit = short, "s"
	}
	return "headgate." + name, metric.WithUnit(unit)
}
