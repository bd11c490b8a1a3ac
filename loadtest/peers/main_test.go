package main

import (
	"bytes"
	"context"
	"encoding/json"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

// TestMain lets the test binary be the server, as the program is.
func TestMain(m *testing.M) {
	quietPeers()
	if os.Getenv(specVariable) != "" {
		main()
		return
	}
	m.Run()
}

func command(t *testing.T, args ...string) (status int, stdout, stderr string) {
	var out, log strings.Builder
	status = run(t.Context(), args, &out, &log)
	return status, out.String(), log.String()
}

func scenarioByID(t *testing.T, id string) *scenario {
	for _, s := range scenarios {
		if s.id() == id {
			return s
		}
	}
	require.FailNow(t, "no scenario "+id)
	return nil
}

func save(t *testing.T, records ...record) string {
	var text bytes.Buffer
	for _, r := range records {
		r.Version, r.Protocol = formatVersion, engine.HTTP1
		require.NoError(t, json.NewEncoder(&text).Encode(r))
	}
	path := filepath.Join(t.TempDir(), "results.jsonl")
	require.NoError(t, os.WriteFile(path, text.Bytes(), 0o644))
	return path
}

func poolRun(guard string, good, crit, settled float64) record {
	return record{Scenario: "6: pool at 3x", Guard: guard, Figures: figures{goodput: good, critical: crit, p99: 50, settledP99: settled}}
}

func TestVerdictsRestOnMediansAndTheBestPeer(t *testing.T) {
	path := save(t,
		poolRun(headgate, 96, 100, 30), poolRun(headgate, 50, 100, 31), poolRun(headgate, 97, 100, 32),
		record{Scenario: "6: pool at 3x", Guard: headgate, Note: "left out: late"},
		poolRun(semaphore, 100, 33, 15), poolRun("vegas", 99, 33, 25), poolRun("vegas-lifo", 99.4, 33, 200), poolRun("failsafe", 10, 10, 5),
	)
	chart := filepath.Join(t.TempDir(), "chart.PNG")
	status, out, _ := command(t, "-from", path, "-format", "Markdown", "-chart", chart)
	assert.Equal(t, exitMissed, status)
	for _, want := range []string{
		"| headgate | 3 | 96.0% (50.0 to 97.0) | 100.00% |",
		"- met: goodput >= 95.0% (96.0%)",
		"- MISSED: settled p99 <= 1.1 x best peer (31.0 ms, vegas 25.0 ms)",
		"- ahead on settled p99: semaphore, vegas\n",
		"- level on p99: semaphore, vegas, vegas-lifo\n",
		"- headgate: left out: late",
	} {
		assert.Contains(t, out, want)
	}
	image, err := os.Open(chart)
	require.NoError(t, err)
	defer image.Close()
	_, err = png.Decode(image)
	assert.NoError(t, err)

	status, out, _ = command(t, "-from", path, "-guards", "Headgate, failsafe, semaphore", "-format", "json")
	var tables []table
	require.NoError(t, json.Unmarshal([]byte(out), &tables))
	assert.Contains(t, tables[0].Verdicts[2].Detail, "failsafe")
	assert.Equal(t, exitMissed, status)

	status, out, _ = command(t, "-from", path, "-guards", "headgate")
	assert.Contains(t, out, "unjudged: settled p99")
	assert.Zero(t, status)
}

func TestNeverRecoveringMissesEvenIfNoPeerRecovers(t *testing.T) {
	down := figures{recovery: never}
	status, out, _ := command(t, "-from", save(t,
		record{Scenario: "5: storm on pool", Guard: headgate, Figures: down}, record{Scenario: "5: storm on pool", Guard: "vegas", Figures: down}))
	assert.Equal(t, exitMissed, status)
	assert.Contains(t, out, "MISSED: recovery")
}

func TestOneSlowRunMissesABoundOnTheWorst(t *testing.T) {
	run := func(seconds float64) record {
		return record{Scenario: "4: storm on cpu", Guard: headgate, Figures: figures{recovery: seconds}}
	}
	_, out, _ := command(t, "-from", save(t, run(0.2), run(0.9), run(0.3)))
	assert.Contains(t, out, "met: recovery <= 0.3 s (0.3 s)")
	assert.Contains(t, out, "MISSED: worst recovery <= 0.6 s (0.9 s)")
}

func TestOlderResultsAreJudgedByTodaysTargets(t *testing.T) {
	const empty = "15: closed loop, empty handler"
	_, out, log := command(t, "-from", save(t,
		record{Scenario: empty, Guard: headgate, Figures: figures{throughput: 40_000}},
		record{Scenario: empty, Guard: bare, Figures: figures{throughput: 50_000}},
		record{Scenario: "alloc: heavy allocation at 3x", Guard: headgate, Figures: poolRun("", 60, 100, 90).Figures}))
	assert.Empty(t, log)
	assert.Contains(t, out, "MISSED: time per request <= 1 x bare + 3.0 µs (25.0 µs, bare 20.0 µs)")
	assert.Contains(t, out, "MISSED: goodput >= 80.0% (60.0%)")
}

func TestResultsFiles(t *testing.T) {
	path := save(t, poolRun(headgate, 96, 100, 30))
	clean, err := os.ReadFile(path)
	require.NoError(t, err)
	var warnings strings.Builder
	read := func(text string) ([]record, error) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
		return readRecords(path, &warnings)
	}
	records, err := read("\ufeff\r\n" + strings.TrimSpace(string(clean)) + "\r\n \r\n")
	require.NoError(t, err)
	assert.Len(t, records, 1)
	for _, word := range []string{"pool at", "http", "headgate", "critical"} {
		records, err = read(strings.Replace(string(clean), word, "x", 1))
		require.NoError(t, err)
		assert.Empty(t, records)
	}
	assert.Equal(t, 4, strings.Count(warnings.String(), ":1: left out: "))
	_, err = read(string(clean) + `{"version": 2}`)
	assert.ErrorContains(t, err, ":2: the format version is 2")
	_, err = read(string(clean) + "\n{")
	assert.ErrorContains(t, err, ":3: ")
}

func TestBadFlags(t *testing.T) {
	for _, args := range []string{"-rows 99", "-guards nobody", "-format xml", "-stretch 0", "-v 150ms", "-repeats -1", "-chart x.doc", "1"} {
		status, _, log := command(t, append([]string{"-dry-run"}, strings.Fields(args)...)...)
		assert.Equal(t, exitUsage, status, args)
		assert.NotEmpty(t, log, args)
	}
}

func TestVegetaPacerFollowsTheStages(t *testing.T) {
	pacer := stagePacer{{Duration: time.Second, Rate: 10}, {Duration: time.Second, Rate: 100}}
	wait, stop := pacer.Pace(time.Second, 60)
	assert.Equal(t, 500*ms, wait)
	assert.False(t, stop)
	_, stop = pacer.Pace(0, 110)
	assert.True(t, stop)
}

func TestPeersAreToldOfTimeouts(t *testing.T) {
	var told []bool
	p := peer{admit: func(_ context.Context, level priority.Level) func(bool) {
		if level == priority.Low {
			return nil
		}
		return func(timedOut bool) { told = append(told, timedOut) }
	}}
	late, cancel := context.WithTimeout(t.Context(), -1)
	defer cancel()
	idle := func() error { return nil }
	assert.NoError(t, p.run(t.Context(), "critical", idle))
	assert.NoError(t, p.run(late, "", idle))
	assert.ErrorIs(t, p.run(t.Context(), "low", idle), errShed)
	assert.Equal(t, []bool{false, true}, told)
}
