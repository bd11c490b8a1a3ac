// Package series defines Headgate's metrics once, for the Prometheus and the
// OpenTelemetry exporter. It imports neither library.
package series

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// A Family is one metric, read from a snapshot of type S.
type Family[S any] struct {
	// Name is the Prometheus name without "headgate_". A counter's ends in "_total".
	Name   string
	Help   string
	Labels []string
	Read   func(*S, Emit)
}

// Emit takes the value of one series, with a value for each of the family's labels.
type Emit func(value float64, labels ...string)

// IsCounter reports whether the family is a counter rather than a gauge.
func (f Family[S]) IsCounter() bool { return strings.HasSuffix(f.Name, "_total") }

// single returns a family of one series.
func single[S any, N int | int64 | uint64 | float64](name, help string, value func(*S) N) Family[S] {
	return Family[S]{name, help, nil, func(s *S, emit Emit) { emit(float64(value(s))) }}
}

// LabelValue quotes a name that is not valid UTF-8, which would fail the whole
// export. So would two names with one label, so a name that already looks quoted
// is quoted too.
func LabelValue(name string) string {
	if !utf8.ValidString(name) || strings.HasPrefix(name, `"`) {
		return strconv.Quote(name)
	}
	return name
}

func oneIf(on bool) float64 {
	if on {
		return 1
	}
	return 0
}
