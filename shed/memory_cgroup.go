package shed

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// noMemoryLimit is below the huge number that cgroup v1 gives for "none".
const noMemoryLimit = 1 << 62

// memoryLimit is a cgroup's limit, and what the group holds besides the Go
// runtime of this process.
type memoryLimit struct {
	level
	bytes, others int64
	source        string
}

// memoryLimits returns the limits of the process's cgroup and its ancestors.
func (c *cgroups) memoryLimits() (limits []memoryLimit, err error) {
	if err := c.locate(); err != nil {
		return nil, err
	}
	for depth, l := range c.levels {
		bytes, err := l.memoryLimit(c.root, depth == len(c.levels)-1)
		if err != nil {
			return nil, err
		}
		source := cgroupName(l.v2) + " limit"
		if depth > 0 {
			source = "parent " + source
		}
		if bytes < noMemoryLimit {
			limits = append(limits, memoryLimit{level: l, bytes: bytes, source: source})
		}
	}
	return limits, nil
}

func (l level) memoryLimit(root fs.FS, outermost bool) (int64, error) {
	files := []string{"memory.limit_in_bytes"}
	if l.v2 {
		// Above memory.high the kernel stalls the process, which is as bad as killing it.
		files = []string{"memory.max", "memory.high"}
	}
	least := int64(noMemoryLimit)
	for _, file := range files {
		name := path.Join(l.dir, file)
		content, err := fs.ReadFile(root, name)
		text := strings.TrimSpace(string(content))
		if errors.Is(err, fs.ErrNotExist) || text == "max" {
			continue // the root and groups without the controller have no such file
		}
		if err != nil {
			return 0, err
		}
		bytes, err := strconv.ParseUint(text, 10, 64)
		if err != nil || bytes == 0 {
			return 0, fmt.Errorf("/%s: want a number of bytes, found %.40q", name, text)
		}
		least = int64(min(uint64(least), bytes))
	}
	if outermost && !l.v2 {
		// Only v1 also tells of the parents that a container cannot see.
		if hidden, err := l.sumMemoryStat(root, "hierarchical_memory_limit"); err == nil && hidden > 0 {
			least = min(least, hidden)
		}
	}
	return least, nil
}

// memoryUse returns what the group holds that the kernel cannot reclaim. The
// group's own total would include page cache.
func (l level) memoryUse(root fs.FS) (int64, error) {
	if l.v2 {
		return l.sumMemoryStat(root, "anon", "shmem", "sock", "kernel_stack", "pagetables", "slab_unreclaimable")
	}
	return l.sumMemoryStat(root, "total_rss", "total_shmem")
}

// sumMemoryStat adds up lines of memory.stat. Old kernels lack all but the first key.
func (l level) sumMemoryStat(root fs.FS, keys ...string) (sum int64, err error) {
	name := path.Join(l.dir, "memory.stat")
	content, err := fs.ReadFile(root, name)
	if err != nil {
		return 0, err
	}
	found := false
	for line := range strings.Lines(string(content)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if !slices.Contains(keys, key) {
			continue
		}
		n, err := strconv.ParseUint(value, 10, 63)
		if err != nil {
			return 0, fmt.Errorf("/%s: want a number of bytes for %s, found %.40q", name, key, value)
		}
		sum, found = sum+int64(n), found || key == keys[0]
	}
	if !found {
		return 0, fmt.Errorf("/%s: there is no line for %s", name, keys[0])
	}
	return sum, nil
}
