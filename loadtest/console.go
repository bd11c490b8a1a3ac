package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/report"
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
