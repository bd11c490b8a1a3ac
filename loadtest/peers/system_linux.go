package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// allowedCPUs returns the CPUs that this process may run on.
func allowedCPUs() ([]int, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, err
	}
	var cpus []int
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

func cpuSet(cpus ...int) *unix.CPUSet {
	var set unix.CPUSet
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	return &set
}

// pinSelf moves every thread to one CPU. Later threads inherit that.
func pinSelf(cpu int) error {
	runtime.GOMAXPROCS(1)
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		if pinErr := unix.SchedSetaffinity(id, cpuSet(cpu)); !errors.Is(pinErr, unix.ESRCH) {
			err = errors.Join(err, pinErr)
		}
	}
	return err
}

// startOn starts a command from a thread that is on the given CPUs, so that its
// runtime never sees any others.
func startOn(cpus []int, command *exec.Cmd, ownMounts bool) error {
	// In a group of its own it does not get the terminal's Ctrl-C.
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	if ownMounts {
		command.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before unix.CPUSet
	if err := errors.Join(unix.SchedGetaffinity(0, &before), unix.SchedSetaffinity(0, cpuSet(cpus...))); err != nil {
		return err
	}
	return errors.Join(command.Start(), unix.SchedSetaffinity(0, &before))
}

func replaceProcess(environment []string) error {
	return syscall.Exec("/proc/self/exe", os.Args, environment)
}

// A signal fails only if the trial is already over.
func (p *process) pause()  { _ = p.command.Process.Signal(syscall.SIGSTOP) }
func (p *process) resume() { _ = p.command.Process.Signal(syscall.SIGCONT) }

const cgroupRoot = "/sys/fs/cgroup"

func cgroupV2() bool {
	_, err := os.Stat(cgroupRoot + "/cgroup.controllers")
	return err == nil
}

// newCPUCgroup makes a group with a quota of so many CPUs.
func newCPUCgroup(quota float64, mount bool) (cgroup, error) {
	if cgroupV2() {
		return newCgroup(mount, "cpu.max", quotaText(quota), cgroupRoot)
	}
	return newCgroup(mount, "cpu.cfs_quota_us", quotaText(quota), cgroupRoot+"/cpu", cgroupRoot+"/cpuacct")
}

// newMemoryCgroup makes a group with a limit on memory. Under v1 it lies inside
// this process's group, whose own limit then still holds; v2 does not allow that.
func newMemoryCgroup(bytes int64) (cgroup, error) {
	limit := strconv.FormatInt(bytes, 10)
	if cgroupV2() {
		return newCgroup(false, "memory.max", limit, cgroupRoot)
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return cgroup{}, err
	}
	_, own, _ := strings.Cut(string(membership), ":memory:")
	own, _, _ = strings.Cut(own, "\n")
	return newCgroup(false, "memory.limit_in_bytes", limit, filepath.Join(cgroupRoot, "memory", own))
}

// newCgroup makes a group under each root, and writes the limit in the first.
func newCgroup(mount bool, file, limit string, roots ...string) (cgroup, error) {
	name := fmt.Sprint("headgate-peers-", os.Getpid())
	c := cgroup{Dirs: make(map[string]string), Mount: mount}
	for _, root := range roots {
		// The two controllers often share one hierarchy.
		root, err := filepath.EvalSymlinks(root)
		if err == nil && c.Dirs[root] == "" {
			err = os.Mkdir(filepath.Join(root, name), 0o755)
		}
		if err != nil {
			c.remove()
			return cgroup{}, err
		}
		c.Dirs[root] = filepath.Join(root, name)
	}
	c.limitFile = filepath.Join(roots[0], name, file)
	if err := c.setLimit(limit); err != nil {
		c.remove()
		return cgroup{}, err
	}
	return c, nil
}

// enter moves this process into the group.
func (c cgroup) enter() error {
	for root, dir := range c.Dirs {
		if err := os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(os.Getpid())), 0o644); err != nil {
			return err
		}
		if c.Mount {
			if err := unix.Mount(dir, root, "", unix.MS_BIND, ""); err != nil {
				return fmt.Errorf("mounting %s: %w", dir, err)
			}
		}
	}
	return nil
}
