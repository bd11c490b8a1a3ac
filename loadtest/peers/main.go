package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

const (
	exitError  = 1
	exitUsage  = 2
	exitMissed = 99
)

func main() {
	quietPeers()
	if spec := os.Getenv(specVariable); spec != "" {
		if err := serve(spec); err != nil {
			fmt.Fprintln(os.Stderr, "peers: server:", err)
			os.Exit(exitError)
		}
		return
	}
	// The first interrupt keeps the results so far; the second exits at once.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	// SIGPIPE must not skip the cleanup, nor end the run: a server that is killed raises it too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	o, err := parseOptions(args, stderr)
	switch {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return exitUsage
	case o.list:
		listScenarios(stdout, o.scenarios())
		return 0
	}

	var records []record
	if o.from != nil {
		records, err = o.saved(stderr)
	} else {
		records, err = (&bench{options: o, log: stderr}).measureAll(ctx)
	}
	tables := tabulate(o.scenarios(), records)
	switch {
	case len(tables) > 0:
		err = errors.Join(err, renderers[o.format](stdout, tables))
		if o.chart != "" {
			err = errors.Join(err, writeChart(o.chart, tables))
		}
	case err == nil && !o.dryRun:
		err = errors.New("no result matches the flags")
	}
	if err != nil {
		fmt.Fprintln(stderr, "peers:", err)
		return exitError
	}
	if slices.ContainsFunc(tables, func(t table) bool { return t.state() == missed }) {
		return exitMissed
	}
	return 0
}

func (o *options) saved(warnings io.Writer) (records []record, err error) {
	for _, path := range o.from {
		more, err := readRecords(path, warnings)
		if err != nil {
			return nil, err
		}
		records = append(records, more...)
	}
	return slices.DeleteFunc(records, func(r record) bool {
		return !allows(o.protocols, string(r.Protocol)) || !allows(o.guards, r.Guard)
	}), nil
}

// measureAll returns the records so far along with any error.
func (b *bench) measureAll(ctx context.Context) (records []record, err error) {
	trials := b.trials()
	if len(trials) == 0 {
		return nil, errors.New("no scenario matches the flags; see -list")
	}
	fmt.Fprintf(b.log, "%d trials, about %v\n", len(trials), estimate(trials).Round(time.Second))
	if b.dryRun {
		return nil, nil
	}
	saved := io.Discard
	if b.save != "" {
		file, err := os.OpenFile(b.save, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		saved = file
	}
	if b.profiles != "" {
		if err := os.MkdirAll(b.profiles, 0o755); err != nil {
			return nil, err
		}
	}
	if err := b.prepare(); err != nil {
		return nil, err
	}

	for i, t := range trials {
		r, err := t.measure(ctx)
		if ctx.Err() != nil {
			return records, fmt.Errorf("interrupted after %d of %d trials", i, len(trials))
		}
		if err != nil {
			return records, err
		}
		records = append(records, r)
		fmt.Fprintf(b.log, "[%d/%d] %v: %s\n", i+1, len(trials), t, r.summary(t.scenario.figures))
		if err := json.NewEncoder(saved).Encode(r); err != nil {
			return records, err
		}
	}
	return records, nil
}

func estimate(trials []*trial) (total time.Duration) {
	const startAndDrain = 400 * ms
	measured := make(map[capacityKey]bool)
	for _, t := range trials {
		total += t.scenario.course.estimate(t) + startAndDrain
		if key := t.capacityKey(0); !measured[key] && t.workload().workers > 0 {
			measured[key] = true
			total += max(capacitySpell, t.stretched(capacitySpell))
		}
	}
	return total
}
