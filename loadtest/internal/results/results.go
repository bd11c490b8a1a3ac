// Package results holds what a load test measured, saves it, and judges it.
//
// A file keeps the raw timelines, from which reports and verdicts are made
// later. Every release reads the files of all earlier ones: keys may be added,
// but any other change needs a new [Version] and a conversion in [Open].
package results

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
)

// Version is the version of the format that this release writes.
const Version = 1

const format = "headgate-loadtest-results"

// Kind says how the runs of a file belong together.
type Kind string

// The kinds of file.
const (
	Load    Kind = "run"     // one run
	Sweep   Kind = "sweep"   // one run for each rate, in rising order
	Harm    Kind = "harm"    // a steady load, a spike and a batch job
	GameDay Kind = "gameday" // one run for each arm
)

// File is the outcome of one command.
type File struct {
	Format  string    `json:"format"`
	Version int       `json:"version"`
	Kind    Kind      `json:"kind"`
	Title   string    `json:"title"`
	Started time.Time `json:"started"`
	// Setup describes the test to a reader.
	Setup []Setting `json:"setup,omitempty"`
	// Capacity is in requests a second, measured in a closed loop; 0 if unknown.
	Capacity float64 `json:"capacity_per_s,omitempty"`
	// Interrupted is set if the command did not get to its end.
	Interrupted bool    `json:"interrupted,omitempty"`
	Checks      []Check `json:"checks,omitempty"`
	Runs        []*Run  `json:"runs"`
	// Comparison is set by [Compare].
	Comparison string `json:"-"`
}

// Setting is one line of a test's description.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Run is one period of load.
type Run struct {
	Name string `json:"name"`
	// About says in a few words what sets the run apart.
	About string `json:"about,omitempty"`
	// Control marks a run that is there for comparison: a user's thresholds do
	// not apply to it.
	Control bool `json:"control,omitempty"`
	// StartingRetries is the sum of the starting balances of the callers' retry
	// budgets; 0 if they have none.
	StartingRetries int64   `json:"starting_retries,omitempty"`
	Faults          []Fault `json:"faults,omitempty"`
	Audit           *Audit  `json:"audit,omitempty"`
	// ServerRefusals counts refusals by reason as the server saw them, if it can
	// be asked. That includes those of requests whose callers had left.
	ServerRefusals map[string]int64 `json:"server_refusals,omitempty"`
	engine.Result
}

// Surge is the name of the fault in which only the load rises.
const Surge = "surge"

// Fault is a period in which something was broken on purpose.
type Fault struct {
	Name  string        `json:"name"`
	Start time.Duration `json:"start_ns"`
	End   time.Duration `json:"end_ns"`
}

// Audit compares a ledger's books with what its callers saw.
type Audit struct {
	// Approved counts the approvals that callers saw, and Lost those of them
	// that are not in the books.
	Approved int `json:"approved"`
	Lost     int `json:"lost"`
	// Doubled counts the keys that moved money more than once.
	Doubled int `json:"doubled"`
	// Unheard counts the transfers whose caller gave up before the answer. They
	// are no fault: the same key fetches the answer.
	Unheard int `json:"unheard"`
	// Unexplained counts the transfers whose caller was told that nothing had
	// run, or that nobody asked for.
	Unexplained int `json:"unexplained"`
	// Faults lists what is wrong within the books, such as debits that differ
	// from credits.
	Faults []string `json:"faults,omitempty"`
}

// Sound reports whether the audit found nothing wrong.
func (a Audit) Sound() bool { return a.Lost+a.Doubled+a.Unexplained+len(a.Faults) == 0 }

// New returns an empty file, started now.
func New(kind Kind, title string) *File {
	return &File{Format: format, Version: Version, Kind: kind, Title: title, Started: time.Now().UTC().Truncate(time.Second)}
}

// Describe adds a line to the setup.
func (f *File) Describe(name, format string, args ...any) {
	f.Setup = append(f.Setup, Setting{name, fmt.Sprintf(format, args...)})
}

// Add adds a run.
func (f *File) Add(r Run) *Run {
	f.Runs, f.Interrupted = append(f.Runs, &r), f.Interrupted || r.Interrupted
	return &r
}

// Redact passes the text that came from a user or a server through redact.
func (f *File) Redact(redact func(string) string) {
	f.Title = redact(f.Title)
	for i := range f.Setup {
		f.Setup[i].Value = redact(f.Setup[i].Value)
	}
	for i := range f.Checks {
		f.Checks[i].Run, f.Checks[i].Name = redact(f.Checks[i].Run), redact(f.Checks[i].Name)
	}
	for _, r := range f.Runs {
		r.Name = redact(r.Name)
		r.RenameKeys(redact)
	}
}

// Names returns the names by which a report refers to the file and its runs.
func (f *File) Names() []string {
	names := []string{f.Title}
	for _, r := range f.Runs {
		if f.Kind != Sweep {
			names = append(names, r.Name)
		}
	}
	return names
}

// Label tells the file from others of the same test. The label takes the place
// of the name of an only run, and stands before the title and any other name.
func (f *File) Label(label string) {
	rename := func(name *string) {
		if *name = label + ": " + *name; len(f.Runs) == 1 {
			*name = label
		}
	}
	f.Title = label + ": " + f.Title
	if f.Kind == Sweep {
		return // its steps stand in a table of their own
	}
	for _, r := range f.Runs {
		rename(&r.Name)
	}
	for i := range f.Checks {
		rename(&f.Checks[i].Run)
	}
}

// Open reads a file of this or an earlier version.
func Open(path string) (*File, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	f, err := decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

func decode(data []byte) (*File, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	// A value of the wrong type does not stop the decoder, so the version of a
	// later format is known even if the rest of it does not fit.
	var f File
	err = json.Unmarshal(data, &f)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(data[:syntax.Offset], []byte("\n"))
		return nil, fmt.Errorf("line %d: not a whole results file: %w", line, err)
	}
	switch {
	case f.Format != format:
		return nil, errors.New("not a results file: those are saved by -output, not by -json")
	case f.Version > Version:
		return nil, fmt.Errorf("the format is version %d, and this loadtest reads up to %d: use a newer one", f.Version, Version)
	case err == nil:
		err = f.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("the results are damaged: %w", err)
	}
	return &f, nil
}

func (f *File) validate() error {
	switch {
	case f.Version < 1:
		return errors.New("there is no format version")
	case !slices.Contains([]Kind{Load, Sweep, Harm, GameDay}, f.Kind):
		return fmt.Errorf("the kind %q is unknown", f.Kind)
	case len(f.Runs) == 0 || slices.Contains(f.Runs, nil):
		return errors.New("there is no run")
	}
	for _, r := range f.Runs {
		if covered := time.Duration(len(r.Timeline)) * engine.BucketWidth; r.Duration < 0 || (covered-r.Duration).Abs() >= engine.BucketWidth {
			return fmt.Errorf("run %q lasted %v, but its timeline covers %v", r.Name, r.Duration, covered)
		}
		for _, fault := range r.Faults {
			if fault.Start < 0 || fault.End < fault.Start || fault.End > engine.MaxDuration {
				return fmt.Errorf("a fault of run %q goes from %v to %v", r.Name, fault.Start, fault.End)
			}
		}
	}
	return nil
}
