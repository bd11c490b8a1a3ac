// Package metrics exports Headgate's state to Prometheus.
//
// Call [Register] once for the process's controller. The collector reads the
// controller's statistics when it is scraped, so requests pay nothing for it.
// Tenants are never labels, and groups and routes are bounded, so no traffic
// can add series without end. docs/metrics.md lists every series.
//
// Everything here is safe for concurrent use.
package metrics

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/series"
)

const prefix = "headgate_"

// Register adds the controller's metrics to reg. To put several controllers on
// one registry, give each a label with [prometheus.WrapRegistererWith].
func Register(reg prometheus.Registerer, ctrl *admission.Controller) error {
	if reg == nil || ctrl == nil {
		return errors.New("metrics: Register needs a registry and a controller, not nil")
	}
	if err := reg.Register(newCollector(ctrl.Stats)); err != nil {
		return fmt.Errorf("metrics: registering the controller: %w", err)
	}
	return nil
}

// tableCollector exports a table of metrics from one snapshot for each scrape.
type tableCollector[S any] struct {
	snapshot func() S
	families []series.Family[S]
	descs    []*prometheus.Desc
}

func newTableCollector[S any](families []series.Family[S], snapshot func() S, labels prometheus.Labels) *tableCollector[S] {
	c := &tableCollector[S]{snapshot: snapshot, families: families}
	for _, f := range families {
		c.descs = append(c.descs, prometheus.NewDesc(prefix+f.Name, f.Help, f.Labels, labels))
	}
	return c
}

func (c *tableCollector[S]) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *tableCollector[S]) Collect(out chan<- prometheus.Metric) { c.collect(out, new(c.snapshot())) }

func (c *tableCollector[S]) collect(out chan<- prometheus.Metric, s *S) {
	for i, f := range c.families {
		kind := prometheus.GaugeValue
		if f.IsCounter() {
			kind = prometheus.CounterValue
		}
		f.Read(s, func(value float64, labels ...string) {
			out <- prometheus.MustNewConstMetric(c.descs[i], kind, value, labels...)
		})
	}
}

// collector exports a controller's table, and its histogram of waits.
type collector struct {
	table *tableCollector[admission.Stats]
	waits *prometheus.Desc
}

func newCollector(stats func() admission.Stats) collector {
	return collector{
		newTableCollector(series.Server, series.BusiestRoutes(stats), nil),
		prometheus.NewDesc(prefix+series.WaitName, series.WaitHelp, nil, nil),
	}
}

func (c collector) Describe(out chan<- *prometheus.Desc) {
	c.table.Describe(out)
	out <- c.waits
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := c.table.snapshot()
	c.table.collect(out, &s)
	buckets := make(map[float64]uint64, len(s.Waits.Buckets))
	for _, b := range s.Waits.Buckets {
		buckets[b.UpTo.Seconds()] = b.Count
	}
	out <- prometheus.MustNewConstHistogram(c.waits, s.Waits.Count, s.Waits.Sum.Seconds(), buckets)
}
