package shed

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path"
	"strconv"
	"strings"
	"time"
)

// cgroups finds the groups that bind the process under one controller.
type cgroups struct {
	root fs.FS
	find func(membership, mountinfo string) []level
	// levels is kept for as long as membership stays the same, because the
	// mount table can run to thousands of lines.
	membership string
	levels     []level
}

// level is the process's cgroup or one of its ancestors.
type level struct {
	dir   string
	v2    bool
	usage usageFile // zero if no counter covers exactly this group
}

// tighten returns the least of least and the quotas of the process's cgroup
// and its visible ancestors. Among equals the outermost wins, since it has the
// most processes spending it.
func (c *cgroups) tighten(least allowance) (allowance, error) {
	if err := c.locate(); err != nil {
		return least, err
	}
	for depth, l := range c.levels {
		cpus, err := l.quota(c.root)
		if errors.Is(err, fs.ErrNotExist) {
			continue // the root, or a group without the CPU controller
		}
		if err != nil {
			return least, err
		}
		if cpus <= least.cpus {
			least = allowance{cpus: cpus, source: cgroupName(l.v2) + " quota", usage: l.usage}
			if depth > 0 {
				least.source = "parent " + least.source
			}
		}
	}
	return least, nil
}

func (c *cgroups) locate() error {
	membership, err := fs.ReadFile(c.root, "proc/self/cgroup")
	if err == nil && string(membership) == c.membership && c.levels != nil {
		return nil
	}
	var mounts []byte
	if err == nil {
		mounts, err = fs.ReadFile(c.root, "proc/self/mountinfo")
	}
	c.membership, c.levels = string(membership), c.find(string(membership), string(mounts))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // a kernel or a sandbox without cgroups
	}
	return err
}

// quota returns the level's quota in CPUs, or +Inf if it has none.
func (l level) quota(root fs.FS) (float64, error) {
	files := []string{"cpu.cfs_quota_us", "cpu.cfs_period_us"}
	if l.v2 {
		files = []string{"cpu.max"}
	}
	var text string
	for _, file := range files {
		content, err := fs.ReadFile(root, path.Join(l.dir, file))
		if err != nil {
			return 0, err
		}
		text += string(content) + " "
	}
	cpus, ok := parseQuota(text)
	if !ok {
		return 0, fmt.Errorf("/%s: want a quota and a period, found %.40q", path.Join(l.dir, files[0]), strings.TrimSpace(text))
	}
	return cpus, nil
}

// parseQuota reads a quota and its period, in microseconds.
func parseQuota(text string) (cpus float64, ok bool) {
	fields := strings.Fields(text)
	if len(fields) != 2 {
		return 0, false
	}
	if fields[0] == "max" || fields[0] == "-1" {
		return math.Inf(1), true
	}
	quota, quotaErr := strconv.ParseUint(fields[0], 10, 64)
	period, periodErr := strconv.ParseUint(fields[1], 10, 64)
	if quotaErr != nil || periodErr != nil || quota == 0 || period == 0 {
		return 0, false
	}
	return float64(quota) / float64(period), true
}

// usageFile is the counter of a cgroup's CPU time.
type usageFile struct {
	path string
	v2   bool
}

func (u usageFile) source() string {
	if u.path == "" {
		return "process"
	}
	return cgroupName(u.v2)
}

func cgroupName(v2 bool) string {
	if v2 {
		return "cgroup v2"
	}
	return "cgroup v1"
}

func (u usageFile) read(root fs.FS) (time.Duration, error) {
	content, err := fs.ReadFile(root, u.path)
	if err != nil {
		return 0, err
	}
	spent, ok := parseUsage(string(content), u.v2)
	if !ok {
		return 0, fmt.Errorf("/%s: want the CPU time used, found %.40q", u.path, content)
	}
	return spent, nil
}

// parseUsage reads cpu.stat (v2) or cpuacct.usage (v1).
func parseUsage(text string, v2 bool) (spent time.Duration, ok bool) {
	unit := time.Nanosecond
	if v2 {
		unit = time.Microsecond
		_, text, _ = strings.Cut("\n"+text, "\nusage_usec ")
		text, _, _ = strings.Cut(text, "\n")
	}
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
	if err != nil || n > uint64(math.MaxInt64/unit) {
		return 0, false
	}
	return time.Duration(n) * unit, true
}
