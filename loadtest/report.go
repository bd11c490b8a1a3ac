package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/loadtest/internal/scenario"
)

const reportHelp = `Usage: loadtest report [flags] RESULTS.json...

Shows results that were saved with -output, side by side. The exit status is
their verdict; a threshold given here replaces the one they were run with. Of two
runs or two tests for harm, it says whether the second lost more or was slower.

  loadtest report before.json
  loadtest report -report compare.html before.json after.json
  loadtest report -json -max-recovery 500ms gameday.json
`

func reportCommand(_ context.Context, c console, args []string) error {
	flags := flag.NewFlagSet("report", flag.ContinueOnError)
	var s scenario.Scenario
	read, output := s.Flags(flags, scenario.Thresholds|scenario.Recovery), outputFlags(flags, "")
	paths, err := c.parse(flags, reportHelp, args)
	if err != nil {
		return err
	}
	if len(paths) == 0 {
		return usagef("name a results file; see loadtest report -h")
	}
	if err := cmp.Or(read(nil), output.check(paths...)); err != nil {
		return usagef("%v", err)
	}
	files, owners, shareAName := make([]*results.File, len(paths)), make(map[string]int), false
	for i, path := range paths {
		if files[i], err = results.Open(path); err != nil {
			return err
		}
		if files[i].Kind == results.Sweep && !reflect.ValueOf(s.Thresholds).IsZero() {
			return usagef("%s is a sweep, which overloads on purpose: thresholds are for runs and game days", path)
		}
		for _, name := range files[i].Names() {
			owners[name] = cmp.Or(owners[name], i+1)
			shareAName = shareAName || owners[name] != i+1
		}
	}
	if shareAName {
		for i, label := range shortNames(paths) {
			files[i].Label(label)
		}
	}
	if len(files) == 2 {
		if err := results.Compare(files[0], files[1]); err != nil {
			return usagef("%v", err)
		}
	}
	for _, file := range files {
		for _, run := range file.Runs {
			if !run.Control {
				file.Judge(run, s.Thresholds)
			}
		}
	}
	return output.write(c, files...)
}

// shortNames drops the directories and the extension that the paths have in
// common, and numbers a path that is repeated.
func shortNames(paths []string) []string {
	dir, _ := filepath.Split(paths[0])
	for slices.ContainsFunc(paths, func(path string) bool { return !strings.HasPrefix(path, dir) }) {
		dir, _ = filepath.Split(dir[:len(dir)-1])
	}
	names := make([]string, len(paths))
	for i, path := range paths {
		if names[i] = strings.TrimSuffix(path[len(dir):], ".json"); slices.Contains(names[:i], names[i]) {
			names[i] += fmt.Sprintf(" (%d)", i+1)
		}
	}
	return names
}
