package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
)

type options struct {
	rows, workloads, protocols, guards []string
	repeats, peerRepeats               int
	stretch                            float64
	pods, limit                        int
	verbose                            time.Duration
	profiles, save, format, chart      string
	from                               []string
	repeatsGiven                       bool
	list, dryRun                       bool
}

var allProtocols = []engine.Protocol{engine.HTTP1, engine.HTTP2, engine.GRPC}

// parseOptions reports its errors itself.
func parseOptions(args []string, stderr io.Writer) (*options, error) {
	o := new(options)
	flags := flag.NewFlagSet("peers", flag.ContinueOnError)
	flags.SetOutput(stderr)
	pick := func(into *[]string, name, usage string, known ...string) {
		flags.Func(name, usage+": a `list` of "+list(known), func(text string) error {
			for _, word := range strings.Fields(strings.ReplaceAll(strings.ToLower(text), ",", " ")) {
				if !slices.Contains(known, word) {
					return fmt.Errorf("%q is not one of %s", word, list(known))
				}
				*into = append(*into, word)
			}
			return nil
		})
	}
	var rows []string
	for _, s := range scenarios {
		rows = append(rows, s.row)
	}
	pick(&o.rows, "rows", "what to run, by default the numbered rows", append(slices.Compact(rows), "extra", "all")...)
	pick(&o.workloads, "workloads", "only these workloads", slices.Sorted(maps.Keys(workloads))...)
	pick(&o.protocols, "protocols", "only these protocols", "http", "http2", "grpc")
	pick(&o.guards, "guards", "run these in every scenario", slices.Concat(allGuardNames, []string{"all"})...)
	flags.IntVar(&o.repeats, "repeats", 3, "runs of Headgate in each scenario; unless this is given, a storm has 10")
	flags.IntVar(&o.peerRepeats, "peer-repeats", 3, "runs of each other guard")
	flags.Float64Var(&o.stretch, "stretch", 1, "multiply the length of the measured phases by this `factor`")
	flags.IntVar(&o.pods, "pods", 0, "callers with their own connections, in place of the scenario's")
	flags.IntVar(&o.limit, "limit", 0, "the semaphore's limit, in place of the workload's")
	flags.DurationVar(&o.verbose, "v", 0, "print each trial's timeline with this `step`, such as 100ms or 500ms")
	flags.StringVar(&o.profiles, "profile", "", "write the server's CPU profile of each trial into this `directory`")
	flags.StringVar(&o.save, "save", "", "append each trial's result to this `file` as it comes")
	flags.Func("from", "run nothing, and report the results saved in this `file` (may be repeated)", func(path string) error {
		o.from = append(o.from, path)
		return nil
	})
	flags.StringVar(&o.format, "format", "text", "text, markdown or json")
	flags.StringVar(&o.chart, "chart", "", "draw goodput and critical success into this .png or .svg `file`")
	flags.BoolVar(&o.list, "list", false, "list the scenarios and their targets")
	flags.BoolVar(&o.dryRun, "dry-run", false, "only estimate how long the run would take")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}

	flags.Visit(func(f *flag.Flag) { o.repeatsGiven = o.repeatsGiven || f.Name == "repeats" })
	o.format = strings.ToLower(o.format)
	var err error
	switch {
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case renderers[o.format] == nil:
		err = fmt.Errorf("-format %q is not text, markdown or json", o.format)
	case o.chart != "" && chartFormat(o.chart) != "png" && chartFormat(o.chart) != "svg":
		err = fmt.Errorf("-chart %q does not end in .png or .svg", o.chart)
	case min(o.repeats, o.peerRepeats, o.pods, o.limit) < 0 || max(o.repeats, o.peerRepeats) > 1000:
		err = errors.New("-repeats, -peer-repeats, -pods and -limit cannot be negative, and repeats stop at 1000")
	case !(o.stretch > 0 && o.stretch <= 1000):
		err = fmt.Errorf("-stretch is %v; it must be above 0 and at most 1000", o.stretch)
	case o.verbose < 0 || o.verbose%engine.BucketWidth != 0:
		err = fmt.Errorf("-v is %v; it must be a multiple of %v", o.verbose, engine.BucketWidth)
	}
	if err != nil {
		fmt.Fprintln(stderr, "peers:", err)
	}
	return o, err
}

// allows reports whether a list that may be left out lets the word through.
func allows(picked []string, word string) bool {
	return picked == nil || slices.Contains(picked, word) || slices.Contains(picked, "all")
}

func (o *options) scenarios() (chosen []*scenario) {
	for _, s := range scenarios {
		picked := allows(o.rows, s.row) || !s.numbered() && slices.Contains(o.rows, "extra")
		if o.rows == nil && o.from == nil && !o.list {
			picked = s.numbered()
		}
		if picked && allows(o.workloads, s.Workload) {
			chosen = append(chosen, s)
		}
	}
	return chosen
}

func (o *options) protocolsOf(s *scenario) (chosen []engine.Protocol) {
	for _, protocol := range allProtocols {
		possible := s.protocols == nil && (protocol != engine.HTTP2 || o.protocols != nil) || slices.Contains(s.protocols, protocol)
		if possible && allows(o.protocols, string(protocol)) {
			chosen = append(chosen, protocol)
		}
	}
	return chosen
}

func (o *options) guardsOf(s *scenario) []string {
	guards := guardNames
	switch {
	case s.contenders != nil:
		guards = s.contenders
	case o.guards == nil && !s.compared:
		guards = []string{headgate, bare}
	}
	return slices.DeleteFunc(slices.Clone(guards), func(guard string) bool { return !allows(o.guards, guard) })
}

func (o *options) repeatsOf(s *scenario, guard string) int {
	switch {
	case guard != headgate:
		return o.peerRepeats
	case o.repeatsGiven:
		return o.repeats
	default:
		return max(o.repeats, s.repeats)
	}
}

// trials returns every first run before any second, so that a run that is cut
// short has all its rows, and a noisy minute spoils only one repeat of each.
func (b *bench) trials() (trials []*trial) {
	for _, s := range b.scenarios() {
		for _, protocol := range b.protocolsOf(s) {
			for _, guard := range b.guardsOf(s) {
				for i := range b.repeatsOf(s, guard) {
					trials = append(trials, &trial{bench: b, scenario: s, protocol: protocol, guard: guard, repeat: i + 1})
				}
			}
		}
	}
	slices.SortStableFunc(trials, func(a, b *trial) int { return a.repeat - b.repeat })
	return trials
}
