package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
)

// TestMain lets this binary stand in for the program, which runs itself again
// as the ledger, and which the tests of signals start.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-") {
		main()
	}
	// The tests spend their time waiting on schedules, not computing.
	_ = flag.Set("test.parallel", "16")
	os.Exit(m.Run())
}

type outcome struct {
	status     int
	out, notes string
}

func loadtest(ctx context.Context, args ...string) outcome {
	var out, notes strings.Builder
	status := dispatch(ctx, console{out: &out, err: &notes}, args)
	return outcome{status, out.String(), notes.String()}
}

// summary is the part of the output of -json that the tests read.
type summary struct {
	Verdict    results.Verdict
	Comparison string
	Tests      []struct {
		Capacity float64 `json:"capacity_per_s"`
		Checks   []results.Check
		Runs     []struct {
			Name      string
			Requests  int64
			Outcomes  engine.Tally
			ByRequest map[string]engine.Tally          `json:"outcomes_by_request"`
			Latency   map[string]struct{ P50 float64 } `json:"success_latency_ms_by_request"`
			Audit     *results.Audit
			Faults    []struct {
				Name     string
				Start    float64  `json:"start_s"`
				End      float64  `json:"end_s"`
				Recovery *float64 `json:"recovery_s"`
			}
		}
	}
}

// summary also checks that the status is that of the verdict. On a starved
// machine any live run may be invalid, so no test expects a certain verdict of one.
func (o outcome) summary(t *testing.T) (s summary) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(o.out), &s), o.notes)
	statuses := map[results.Verdict]int{results.Passed: 0, results.Missed: 99, results.Invalid: 1, results.Interrupted: 130}
	require.Equal(t, statuses[s.Verdict], o.status, o.notes)
	return s
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestHelp(t *testing.T) {
	for _, c := range commands {
		o := loadtest(t.Context(), c.name, "-h")
		assert.Zero(t, o.status)
		assert.Contains(t, o.out, "loadtest "+c.name)
		assert.Contains(t, loadtest(t.Context(), "help").out, c.summary)
	}
}

func TestMistakesAreNamedBeforeAnythingRuns(t *testing.T) {
	for line, want := range map[string]string{
		"":                                         "Usage",
		"attack":                                   "must be a command",
		"run":                                      "there is no target",
		"sweep":                                    "there is no target",
		"run -c 5":                                 "not defined: -c",
		"run -rate fast":                           `-rate: "fast" is not a rate`,
		"run missing.yaml":                         "missing.yaml",
		"run -output no/such/folder/r.json":        "-output: open",
		"run -output a.json -report ./a.json":      "in use by this command already",
		"run -output -json":                        "-output needs the name of a file",
		"gameday -arms most":                       "not one of nothing, drop, server, callers, both",
		"gameday -start ./shop":                    "give its URL as well",
		"gameday -max-recovery 9s":                 "needs -watch of at least 11s",
		"gameday 127.0.0.1:0":                      "say how to break the service",
		"gameday 127.0.0.1:0 -stall tax":           "is for the reference ledger",
		"gameday 127.0.0.1:0 -restore true":        "give both",
		"run -rate 1e-9 127.0.0.1:0":               "no request would be sent",
		"sweep -rates 1e-9 127.0.0.1:0":            "no request would be sent",
		"run -rate 5 -workers 5 127.0.0.1:0":       "workers or a rate, not both",
		"run -expect-status NOT_FOUND 127.0.0.1:0": "numbers such as 200 for HTTP",
		"run 127.0.0.1:0/${int(9,1)}":              "is not ${uuid()}, ${seq()} or ${int(LOW,HIGH)}",
		"harm":                                     "there is no target",
		"fleet 127.0.0.1:0":                        "takes no target",
		"report":                                   "name a results file",
	} {
		o := loadtest(t.Context(), strings.Fields(line)...)
		assert.Equal(t, exitUsage, o.status, line)
		assert.Contains(t, o.notes, want)
		assert.Empty(t, o.out)
	}
}

func TestAnErrorCannotDriveTheTerminal(t *testing.T) {
	var notes strings.Builder
	console{err: &notes}.status(errors.New("the server said:\n\x1b[2Jboo"))
	assert.Equal(t, "loadtest: the server said:\n [2Jboo\n", notes.String())
}
