package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/report"
	"github.com/headgate-go/headgate/loadtest/internal/results"
)

// console is where a command writes: figures to out, and the rest to err.
type console struct{ out, err io.Writer }

// The exit statuses besides 0.
const (
	exitFailed      = 1 // the test could not be run, or was invalid
	exitUsage       = 2 // a bad flag or scenario file
	exitMissed      = 99
	exitInterrupted = 130
)

// exitError is an error with a status of its own, and perhaps nothing to print.
type exitError struct {
	status  int
	message string
}

func (e exitError) Error() string { return e.message }

func usagef(format string, args ...any) error {
	return exitError{exitUsage, fmt.Sprintf(format, args...)}
}

func exitFor(err error) exitError {
	switch e, ok := errors.AsType[exitError](err); {
	case ok || err == nil:
		return e
	case errors.Is(err, context.Canceled):
		return exitError{exitInterrupted, "interrupted before anything was measured"}
	case errors.Is(err, engine.ErrNoArrival):
		return exitError{exitUsage, err.Error()}
	}
	return exitError{exitFailed, err.Error()}
}

// status prints a command's error and returns the exit status for it.
func (c console) status(err error) int {
	e := exitFor(err)
	if e.message != "" {
		c.notef("loadtest: %s", e.message)
	}
	return e.status
}

// parse parses flags that stand before, between or after the other arguments, and
// returns those. For -h it prints the help, and returns an error whose status is 0.
func (c console) parse(flags *flag.FlagSet, help string, args []string) (rest []string, err error) {
	flags.SetOutput(io.Discard)
	for {
		switch err := flags.Parse(args); {
		case errors.Is(err, flag.ErrHelp):
			fmt.Fprintf(c.out, "%s\nFlags:\n", help)
			flags.SetOutput(c.out)
			flags.PrintDefaults()
			return nil, exitError{}
		case err != nil:
			return nil, usagef("%v; see loadtest %s -h", err, flags.Name())
		case flags.NArg() == 0:
			return rest, nil
		}
		rest, args = append(rest, flags.Arg(0)), flags.Args()[1:]
	}
}

// notef tells the user what is going on. A server's text in it cannot drive the terminal.
func (c console) notef(format string, args ...any) {
	for line := range strings.SplitSeq(fmt.Sprintf(format, args...), "\n") {
		fmt.Fprintln(c.err, report.Printable(line))
	}
}

// output says what to make of results.
type output struct {
	json               bool
	results, html, svg string
}

// outputFlags adds -json, -report and -svg to flags; html is the default of -report.
func outputFlags(flags *flag.FlagSet, html string) *output {
	o := new(output)
	flags.BoolVar(&o.json, "json", false, "print the figures as JSON, not as a table")
	flags.StringVar(&o.html, "report", html, "write the HTML report to this `file`; \"\" for none")
	flags.StringVar(&o.svg, "svg", "", "write the main charts to this `file`, as one picture")
	return o
}

type destination struct {
	flag, path string
	write      func(io.Writer, ...*results.File) error
}

func (o *output) destinations() []destination {
	return slices.DeleteFunc([]destination{
		{"-output", o.results, func(w io.Writer, files ...*results.File) error { return json.NewEncoder(w).Encode(files[0]) }},
		{"-report", o.html, report.HTML},
		{"-svg", o.svg, report.SVG},
	}, func(d destination) bool { return d.path == "" })
}

// check finds out, before anything is measured, whether the files can be written
// without harm to each other or to the inputs. It changes none of them.
func (o *output) check(inputs ...string) error {
	absolute := func(path string) string { path, _ = filepath.Abs(path); return path }
	for _, d := range o.destinations() {
		if strings.HasPrefix(d.path, "-") {
			return usagef("%s needs the name of a file, not %s", d.flag, d.path)
		}
		if slices.ContainsFunc(inputs, func(other string) bool { return absolute(other) == absolute(d.path) }) {
			return usagef("%s: %s is in use by this command already; name another file", d.flag, d.path)
		}
		inputs = append(inputs, d.path)
		_, missing := os.Lstat(d.path)
		file, err := os.OpenFile(d.path, os.O_WRONLY|os.O_CREATE, 0o666)
		if err != nil {
			return usagef("%s: %v", d.flag, err)
		}
		if file.Close(); errors.Is(missing, os.ErrNotExist) {
			os.Remove(d.path)
		}
	}
	return nil
}

// write saves and prints the results, and returns their verdict as an error.
func (o *output) write(c console, files ...*results.File) (failure error) {
	// The files come first: a closed pipe must not cost the results.
	for _, d := range o.destinations() {
		var b bytes.Buffer
		err := d.write(&b, files...)
		if err == nil {
			err = os.WriteFile(d.path, b.Bytes(), 0o666)
		}
		if err != nil {
			failure = errors.Join(failure, fmt.Errorf("%s: %w", d.flag, err))
			continue
		}
		c.notef("Wrote %s", d.path)
	}
	show := report.Text
	if o.json {
		show = report.JSON
	}
	if err := errors.Join(failure, show(c.out, files...)); err != nil {
		return err
	}
	return exitError{status: map[results.Verdict]int{results.Missed: exitMissed, results.Invalid: exitFailed, results.Interrupted: exitInterrupted}[results.Overall(files...)]}
}
