package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"strconv"
	"time"
)

// cgroup is a control group that this program made for one server.
type cgroup struct {
	// Dirs maps each hierarchy's mount point to the group's directory in it.
	Dirs map[string]string
	// Mount makes the group appear at the mount points, as in a container.
	Mount bool

	limitFile string
}

func (c cgroup) setLimit(text string) error { return os.WriteFile(c.limitFile, []byte(text), 0o644) }

// quotaText is the limit for so many CPUs, in µs of the kernel's default period.
func quotaText(cpus float64) string { return strconv.Itoa(int(math.Round(cpus * 100_000))) }

// unfit says why a trial cannot be made on this machine. It does not end the run.
type unfit struct{ error }

// process is a running server.
type process struct {
	greeting
	spec      serverSpec
	command   *exec.Cmd
	input     io.WriteCloser
	neighbour *process
	samples   []sample // complete once stop has returned
	drained   chan struct{}
}

func (b *bench) start(ctx context.Context, spec serverSpec) (p *process, err error) {
	spec.RoundsPerMs = b.roundsPerMs
	cpus := b.cpus[:1]
	if spec.TwoCores {
		cpus = b.cpus[:min(2, len(b.cpus))]
	}
	if _, readsCgroup := cpuWatchers[spec.Guard]; readsCgroup || spec.Quota > 0 {
		spec.Cgroup, err = newCPUCgroup(cmp.Or(spec.Quota, float64(len(cpus))), readsCgroup)
	} else if spec.Memory > 0 {
		spec.Cgroup, err = newMemoryCgroup(spec.Memory)
	}
	if err != nil {
		return nil, unfit{fmt.Errorf("not comparable without a cgroup: %w", err)}
	}
	p = &process{spec: spec, drained: make(chan struct{})}
	if err := p.launch(ctx, cpus); err != nil {
		p.stop()
		if len(spec.Cgroup.Dirs) > 0 && ctx.Err() == nil {
			return nil, unfit{fmt.Errorf("not comparable without a cgroup: %w", err)}
		}
		return nil, err
	}
	if p.Blind {
		p.stop()
		return nil, unfit{fmt.Errorf("not comparable: the CPU figure of %s does not follow the load", spec.Guard)}
	}
	if spec.Neighbour {
		if p.neighbour, err = b.start(ctx, serverSpec{Guard: bare, conditions: conditions{Workload: "empty", Spin: true}}); err != nil {
			p.stop()
			return nil, err
		}
	}
	return p, nil
}

func (p *process) launch(ctx context.Context, cpus []int) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	command := exec.CommandContext(ctx, self)
	command.Env, command.Stderr = p.spec.environment(), os.Stderr
	if p.input, err = command.StdinPipe(); err != nil {
		return err
	}
	output, err := command.StdoutPipe()
	if err != nil {
		return err
	}
	if err := startOn(cpus, command, p.spec.Cgroup.Mount); err != nil {
		return fmt.Errorf("starting the server: %w", err)
	}
	p.command = command

	lines := json.NewDecoder(output)
	err = lines.Decode(&p.greeting)
	go func() {
		defer close(p.drained)
		for s := (sample{}); lines.Decode(&s) == nil; {
			p.samples = append(p.samples, s)
		}
	}()
	if err != nil {
		return fmt.Errorf("the server did not come up: %w", err)
	}
	return nil
}

// slowDown multiplies the time that the server's dependency takes.
func (p *process) slowDown(factor int) { fmt.Fprintln(p.input, factor) }

// ended reports whether the server has died.
func (p *process) ended() bool {
	select {
	case <-p.drained:
		return true
	default:
		return false
	}
}

// stop ends the server and removes its cgroup.
func (p *process) stop() {
	if p.neighbour != nil {
		p.neighbour.stop()
	}
	if p.command != nil {
		p.input.Close()
		if p.spec.Profile != "" {
			select {
			case <-p.drained:
			case <-time.After(10 * time.Second):
			}
		}
		_ = p.command.Process.Kill() // it may have ended by itself
		<-p.drained
		_ = p.command.Wait() // it was killed
	}
	p.spec.Cgroup.remove()
}

func (c cgroup) remove() {
	for _, dir := range c.Dirs {
		if err := os.Remove(dir); err != nil {
			fmt.Fprintln(os.Stderr, "peers:", err)
		}
	}
}
