package main

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the golden reports")

// version1 is a game day in the first format. It is never to be made again:
// every later release must read it as it is.
const version1 = "testdata/results-v1.json"

func TestVersion1StillOpens(t *testing.T) {
	o := loadtest(t.Context(), "report", version1)
	const golden = "testdata/results-v1.txt"
	if *update {
		require.NoError(t, os.WriteFile(golden, []byte(o.out), 0o644))
	}
	assert.Equal(t, strings.ReplaceAll(readFile(t, golden), "\r", ""), o.out)

	runs := loadtest(t.Context(), "report", "-json", version1).summary(t).Tests[0].Runs
	require.Len(t, runs, 2)
	assert.Nil(t, runs[0].Faults[0].Recovery)
	assert.Less(t, *runs[1].Faults[0].Recovery, 1.0)
	assert.Positive(t, runs[1].Audit.Approved)
}

func TestThresholdsSetTheStatus(t *testing.T) {
	for flags, want := range map[string]int{
		"":                           0,
		"-min-goodput 50%":           0,
		"-min-goodput 99%":           exitMissed,
		"-min-goodput 100000/s":      exitMissed,
		"-min-critical-success 100%": exitMissed,
		"-max-retry-share 1%":        exitMissed,
		"-max-p50 50ms":              0,
		"-max-p99 1h":                exitMissed, // more than 1% timed out
		"-max-recovery 5s":           0,
		"-max-recovery 0s":           exitMissed,
	} {
		o := loadtest(t.Context(), append([]string{"report", version1}, strings.Fields(flags)...)...)
		assert.Equal(t, want, o.status, flags)
	}
}

func TestComparisonWorksOffline(t *testing.T) {
	page := filepath.Join(t.TempDir(), "compare.html")
	require.Zero(t, loadtest(t.Context(), "report", "-report", page, version1, version1).status)
	html := readFile(t, page)
	assert.Equal(t, 4+2, strings.Count(html, "<svg"), "one picture for each run, and two overlaid")
	assert.Contains(t, html, "results-v1 (2): server only")
	assert.NotRegexp(t, `<script|<link|\bsrc=|\bhref=|url\(|NaN`, html)
}

func TestFilesOfOneTestAreToldApartByTheirNames(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "new"), 0o700))
	before, after := filepath.Join(dir, "before.json"), filepath.Join(dir, "new", "after.json")
	for _, path := range []string{before, after} {
		require.NoError(t, os.WriteFile(path, []byte(readFile(t, version1)), 0o600))
	}
	tests := loadtest(t.Context(), "report", "-json", after, before).summary(t).Tests
	assert.Equal(t, filepath.Join("new", "after")+": server only", tests[0].Runs[1].Name)
	assert.Equal(t, "before: server only", tests[1].Runs[1].Name)
	assert.Equal(t, "before: nothing", tests[1].Checks[0].Run)
}
