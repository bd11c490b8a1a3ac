package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
)

const formatVersion = 1

// record is the outcome of a trial, and one line of a results file.
type record struct {
	Version  int             `json:"version"`
	Time     time.Time       `json:"time"`
	Scenario string          `json:"scenario"`
	Protocol engine.Protocol `json:"protocol"`
	Guard    string          `json:"guard"`
	Capacity float64         `json:"capacity_per_s,omitempty"`
	// Figures is empty if the trial does not count, and Note then says why.
	Figures figures `json:"figures,omitempty"`
	Note    string  `json:"note,omitempty"`
}

func (r record) summary(order []figure) string {
	var parts []string
	for _, f := range order {
		if v, ok := r.Figures[f]; ok {
			parts = append(parts, fmt.Sprintf("%s %s", f, f.format(v)))
		}
	}
	if r.Capacity > 0 {
		parts = append(parts, fmt.Sprintf("capacity %.0f/s", r.Capacity))
	}
	if r.Note != "" {
		parts = append(parts, r.Note)
	}
	return strings.Join(parts, ", ")
}

// check says why a saved record cannot go into a table.
func (r record) check() error {
	i := slices.IndexFunc(scenarios, func(s *scenario) bool { return s.id() == r.Scenario })
	switch {
	case i < 0:
		return fmt.Errorf("there is no scenario %q", r.Scenario)
	case !slices.Contains(allProtocols, r.Protocol):
		return fmt.Errorf("there is no protocol %q", r.Protocol)
	case !slices.Contains(allGuardNames, r.Guard):
		return fmt.Errorf("there is no guard %q", r.Guard)
	}
	for _, f := range scenarios[i].figures {
		if _, ok := r.Figures[f]; !ok && (r.Figures != nil || r.Note == "") {
			return fmt.Errorf("the figure %q is missing", f)
		}
	}
	return nil
}

// renamed maps the names in older files to those of today's scenarios.
var renamed = map[string]string{"alloc: heavy allocation at 3x": "28: heavy allocation at 3x"}

// readRecords skips, with a warning, the records of scenarios that have since
// changed, so that an old file still opens.
func readRecords(path string, warnings io.Writer) ([]record, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var records []record
	for i, line := range bytes.Split(text, []byte("\n")) {
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		var r record
		if err := json.Unmarshal(line, &r); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
		if r.Version < 1 || r.Version > formatVersion {
			return nil, fmt.Errorf("%s:%d: the format version is %d, and this program reads 1 to %d", path, i+1, r.Version, formatVersion)
		}
		r.Scenario = cmp.Or(renamed[r.Scenario], r.Scenario)
		r.Figures.derive()
		if err := r.check(); err != nil {
			fmt.Fprintf(warnings, "peers: %s:%d: left out: %v\n", path, i+1, err)
			continue
		}
		records = append(records, r)
	}
	return records, nil
}
