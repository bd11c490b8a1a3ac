package admission

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"time"
)

// Config holds a controller's settings. The zero value is the recommended one.
// All of it can be changed while running, with [Controller.Update].
type Config struct {
	// Mode says whether the controller acts, only watches, or stands aside.
	// The default is Enforce.
	Mode Mode
	// MaxConcurrency is a hard ceiling on the requests that hold a slot at
	// once, over all groups. The adaptive limits work below it. With a
	// ceiling, every request takes the controller's lock, [Permit.Resume] waits
	// for a slot, and a handler that calls its own server can wait until its
	// deadline. The default is no ceiling.
	MaxConcurrency int
	// MaxQueue bounds the number of waiting requests in each group, not counting
	// those in [Controller.Wait]. The default is 65,536.
	MaxQueue int
	// MaxWait is how long a request may wait. By default it waits as long as
	// its caller does, up to the longer of 30 s and 100 times the latency
	// of the slowest route that shares its limit, and only briefly while the
	// queue is shedding. A fixed value replaces both.
	MaxWait time.Duration
	// CPUThreshold is the share of the CPU allowance, above 0 and up to 1,
	// beyond which a rising share of low-priority requests is refused. The
	// default is 0.8; 1 turns the rule off.
	CPUThreshold float64
	// CPUAllowance is the number of CPUs that the process may use. The default
	// is the least of its cgroup quota, its affinity and GOMAXPROCS.
	CPUAllowance float64
	// MemoryAllowance is the number of bytes that the process may use. Near it,
	// the requests that hold the most memory wait, and are then refused. The
	// default is the lesser of the cgroup's limit and GOMEMLIMIT; with neither,
	// nothing is refused for memory. [math.MaxInt64] turns the rule off.
	MemoryAllowance int64
	// Logger receives changes of state, never single refusals. Changes of the
	// adaptive limit are logged at Debug. The default is [slog.Default].
	Logger *slog.Logger
}

const defaultCPUThreshold = 0.8

func (c Config) validate() error {
	var errs []error
	check := func(ok bool, field, value, want string) {
		if !ok {
			errs = append(errs, fmt.Errorf("admission: Config.%s is %s: want %s, or 0 for the default", field, value, want))
		}
	}
	check(c.Mode <= Off, "Mode", c.Mode.String(), "Enforce, Observe or Off")
	check(c.MaxConcurrency >= 0, "MaxConcurrency", fmt.Sprint(c.MaxConcurrency), "a positive number")
	check(c.MaxQueue >= 0, "MaxQueue", fmt.Sprint(c.MaxQueue), "a positive number")
	check(c.MaxWait >= 0, "MaxWait", c.MaxWait.String(), "a positive duration")
	check(c.CPUThreshold >= 0 && c.CPUThreshold <= 1, "CPUThreshold", fmt.Sprint(c.CPUThreshold), "a share up to 1, such as 0.8")
	check(c.CPUAllowance >= 0 && !math.IsInf(c.CPUAllowance, 0), "CPUAllowance", fmt.Sprint(c.CPUAllowance), "a positive number of CPUs")
	check(c.MemoryAllowance == 0 || c.MemoryAllowance >= minMemoryAllowance, "MemoryAllowance", fmt.Sprint(c.MemoryAllowance), "a number of bytes, such as 512 << 20")
	return errors.Join(errs...)
}

// Mode says how much a controller does.
type Mode uint8

// The modes.
const (
	// Enforce queues and refuses requests.
	Enforce Mode = iota
	// Observe refuses and delays nothing. It reports overload, and counts what
	// the deadline, CPU and memory rules would have refused.
	Observe
	// Off admits everything and measures nothing but the number of requests.
	Off
)

var modeNames = [...]string{"enforce", "observe", "off"}

// String returns "enforce", "observe" or "off".
func (m Mode) String() string {
	if m > Off {
		return fmt.Sprintf("Mode(%d)", uint8(m))
	}
	return modeNames[m]
}

// MarshalText returns the mode's name.
func (m Mode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads a mode's name in any letter case, ignoring the spaces
// around it.
func (m *Mode) UnmarshalText(text []byte) error {
	for i, name := range modeNames {
		if strings.EqualFold(strings.TrimSpace(string(text)), name) {
			*m = Mode(i)
			return nil
		}
	}
	return fmt.Errorf("unknown mode %q: want one of %s", text, strings.Join(modeNames[:], ", "))
}
