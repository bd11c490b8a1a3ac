//go:build !linux

package main

import (
	"errors"
	"os/exec"
)

var errNotLinux = errors.New("measuring needs Linux, to pin processes to CPUs; -from and -list work anywhere")

func allowedCPUs() ([]int, error)                { return nil, errNotLinux }
func pinSelf(int) error                          { return errNotLinux }
func startOn([]int, *exec.Cmd, bool) error       { return errNotLinux }
func replaceProcess([]string) error              { return errNotLinux }
func newMemoryCgroup(int64) (cgroup, error)      { return cgroup{}, errNotLinux }
func newCPUCgroup(float64, bool) (cgroup, error) { return cgroup{}, errNotLinux }
func (cgroup) enter() error                      { return errNotLinux }
func (*process) pause()                          {}
func (*process) resume()                         {}
