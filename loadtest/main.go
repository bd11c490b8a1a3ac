// Loadtest offers load to an HTTP or gRPC service from callers that time out and
// retry, and says what the service can take and whether it recovers from a fault.
//
// "loadtest help" lists its commands. Its manuals are docs/loadtest.md and
// docs/gameday.md.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/loadtest/internal/testbed"
)

var commands = []struct {
	name, summary string
	// The first interrupt cancels the context.
	run func(context.Context, console, []string) error
}{
	{"run", "offer steady or staged load to a service", runCommand.run},
	{"sweep", "find a service's capacity, and what happens beyond it", sweepCommand.run},
	{"harm", "offer load that a service should survive, and see whether any is lost or slowed", harmCommand.run},
	{"gameday", "pause a service under retrying callers, and see whether it recovers", gamedayCommand.run},
	{"fleet", "the game day on two ledgers behind HAProxy, with PostgreSQL and Prometheus", fleetCommand.run},
	{"report", "show saved results as text, JSON or HTML, and compare two", reportCommand},
	{"version", "print the version", versionCommand},
}

func main() {
	args := os.Args[1:]
	if len(args) > 0 && args[0] == testbed.Subcommand {
		os.Exit(testbed.Main(args[1:]))
	}
	c := console{out: os.Stdout, err: os.Stderr}
	os.Exit(dispatch(interruptible(c), c, args))
}

func dispatch(ctx context.Context, c console, args []string) int {
	if len(args) == 0 {
		usage(c.err)
		return exitUsage
	}
	name, args := strings.TrimLeft(args[0], "-"), args[1:]
	if name == "help" || name == "h" {
		if len(args) == 0 {
			usage(c.out)
			return 0
		}
		name, args = args[0], []string{"-h"}
	}
	for _, command := range commands {
		if command.name == name {
			return c.status(command.run(ctx, c, args))
		}
	}
	c.notef("loadtest: the first argument must be a command\n")
	usage(c.err)
	return exitUsage
}

func usage(w io.Writer) {
	fmt.Fprint(w, "Usage: loadtest COMMAND [flags]\n\n")
	for _, c := range commands {
		fmt.Fprintf(w, "  %-8s %s\n", c.name, c.summary)
	}
	fmt.Fprintf(w, `
"loadtest COMMAND -h" gives examples and flags.
Exit status: 0 passed, %d could not run or invalid, %d bad usage, %d a check missed, %d interrupted.
`, exitFailed, exitUsage, exitMissed, exitInterrupted)
}

func versionCommand(_ context.Context, c console, _ []string) error {
	version := "(unknown)"
	if build, ok := debug.ReadBuildInfo(); ok {
		version = build.Main.Version
	}
	_, err := fmt.Fprintf(c.out, "loadtest version %s, %s %s/%s, results format %d\n", version, runtime.Version(), runtime.GOOS, runtime.GOARCH, results.Version)
	return err
}

// interruptible returns a context that the first signal cancels. The second ends
// the program at once; package testbed still cleans up.
func interruptible(c console) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	// Under nohup a hangup stays ignored.
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	// Ctrl-C also ends whoever reads our output; that must not cost the results.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		<-signals
		cancel()
		c.notef("\nStopping, and keeping what was measured. Interrupt again to quit at once.")
		<-signals
		os.Exit(exitInterrupted)
	}()
	return ctx
}
