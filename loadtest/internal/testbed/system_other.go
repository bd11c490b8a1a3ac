//go:build !unix

package testbed

import (
	"errors"
	"os/exec"
	"syscall"
	"time"
)

// New fails on these systems, so none of this is reached.

const sigStop, sigCont syscall.Signal = 0, 0

func leadGroup(*exec.Cmd)                   {}
func signalGroup(int, syscall.Signal) error { return errors.ErrUnsupported }
func ownUserTime() time.Duration            { return 0 }
func postgresUser(...string) (syscall.SysProcAttr, error) {
	return syscall.SysProcAttr{}, errors.ErrUnsupported
}
