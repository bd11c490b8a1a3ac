package metrics

import (
	"errors"
	"fmt"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate-go/headgate/internal/series"
	"github.com/headgate-go/headgate/outbound"
)

// RegisterOutbound adds the metrics of the policies to reg, each with its name
// as the label "dependency", so their names must differ. docs/outbound.md lists
// the series.
func RegisterOutbound(reg prometheus.Registerer, policies ...*outbound.Policy) error {
	if reg == nil || slices.Contains(policies, nil) {
		return errors.New("metrics: RegisterOutbound needs a registry and policies, not nil")
	}
	for _, policy := range policies {
		collector := newTableCollector(series.Outbound, policy.Stats, prometheus.Labels{"dependency": policy.Name()})
		if err := reg.Register(collector); err != nil {
			return fmt.Errorf("metrics: registering the dependency %q: %w", policy.Name(), err)
		}
	}
	return nil
}
