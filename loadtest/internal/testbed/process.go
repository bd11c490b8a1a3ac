package testbed

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Process is a running command together with all that it has started. It leads
// a process group, so that a signal reaches all of that and the terminal's Ctrl-C
// does not. Its methods may be called from any goroutine.
type Process struct {
	name   string
	cmd    *exec.Cmd
	output tail
	kill   func()
	exited chan struct{}
	err    error // set before exited is closed
}

// Start starts cmd, and stops it when the bed is closed. The name stands for it in
// errors, since a command line can hold secrets. Those errors quote the end of its output.
func (b *Bed) Start(name string, cmd *exec.Cmd) (*Process, error) {
	p := &Process{name: name, cmd: cmd, exited: make(chan struct{})}
	cmd.Stderr = &p.output
	if cmd.Stdout == nil {
		cmd.Stdout = &p.output
	}
	// Something that the command left running may keep the output pipe open.
	cmd.WaitDelay = 100 * time.Millisecond
	leadGroup(cmd)
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	go func() {
		if err := cmd.Wait(); !errors.Is(err, exec.ErrWaitDelay) {
			p.err = err
		}
		close(p.exited)
	}()
	var err error
	if p.kill, err = atExit(`kill -s KILL -- "-$1"`, strconv.Itoa(cmd.Process.Pid)); err != nil {
		return nil, errors.Join(err, p.signal(syscall.SIGKILL))
	}
	b.closers = append(b.closers, p.Stop)
	return p, nil
}

// atExit starts a shell that runs the script when its input closes: when run is
// called, or when this program ends. No deferred call runs after a crash or a
// kill -9, but the kernel always closes the pipe.
func atExit(script string, args ...string) (run func(), err error) {
	cmd := Shell("read -r line; " + script)
	cmd.Args = append(append(cmd.Args, "cleanup"), args...)
	leadGroup(cmd)
	pipe, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	return sync.OnceFunc(func() {
		pipe.Close()
		_ = cmd.Wait() // a script fails if its work is done already
	}), err
}

// Shell returns the command that runs a line of shell.
func Shell(line string) *exec.Cmd { return exec.Command("/bin/sh", "-c", line) }

// Pause stops the process where it is, as a long GC pause or a frozen VM would.
func (p *Process) Pause() (resume func() error, err error) {
	return func() error { return p.signal(sigCont) }, p.signal(sigStop)
}

func (p *Process) signal(s syscall.Signal) error {
	if err := p.Exited(); err != nil {
		return err
	}
	if err := signalGroup(p.cmd.Process.Pid, s); err != nil {
		return fmt.Errorf("signal %s: %w", p.name, err)
	}
	return nil
}

// Kill ends the process at once, paused or not, and waits until it is gone. A
// second call does nothing.
func (p *Process) Kill() {
	p.kill()
	<-p.exited
}

// Stop asks the process to end, and kills what is left after a grace period.
func (p *Process) Stop() {
	if p.signal(syscall.SIGTERM) == nil {
		_ = p.signal(sigCont)
		select {
		case <-p.exited:
		case <-time.After(stopGrace):
		}
	}
	p.Kill()
}

// Exited returns nil while the process runs, and then an error that says how
// it ended and quotes the end of its output.
func (p *Process) Exited() error {
	select {
	case <-p.exited:
		return fmt.Errorf("%s ended (%s)%s", p.name, p.cmd.ProcessState, p.output.quote())
	default:
		return nil
	}
}

// Wait waits for the process to end by itself, and reports whether it failed.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-p.exited:
	}
	if p.err != nil {
		return p.Exited()
	}
	return nil
}

// Await calls ready until it returns nil, the process ends or the time is up.
func (p *Process) Await(ctx context.Context, limit time.Duration, ready func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		err := ready(limited)
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return p.Exited()
		case <-limited.Done():
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return fmt.Errorf("%s was not ready within %v: %w%s", p.name, limit, err, p.output.quote())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// tail keeps the last lines written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
	cut  bool
}

func (t *tail) Write(b []byte) (int, error) {
	const keep = 2048
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, b...)
	if extra := len(t.text) - keep; extra > 0 {
		t.text, t.cut = t.text[:copy(t.text, t.text[extra:])], true
	}
	return len(b), nil
}

func (t *tail) quote() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := string(t.text)
	if t.cut {
		// Half a line could hold half a secret, which nobody could then redact.
		_, text, _ = strings.Cut(text, "\n")
	}
	if text = strings.TrimSpace(text); text == "" {
		return ""
	}
	return "; its last output:\n  " + strings.ReplaceAll(text, "\n", "\n  ")
}
