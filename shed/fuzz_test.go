package shed

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzFindLevels(f *testing.F) {
	f.Add("0::/pod/app\n", v2Mount)
	f.Add("0::/../..\n", "1 2 0:3 /.. /cg rw - cgroup2 none rw")
	f.Add("0:://a//\n", "1 2 0:3 / / rw - cgroup2  rw")
	f.Add("1:cpu,cpuacct:/a/b\r\n", `1 2 0:3 /a /x\040y rw - cgroup cgroup rw,cpu,cpuacct`)
	f.Fuzz(func(t *testing.T, membership, mountinfo string) {
		for _, l := range findCPULevels(membership, mountinfo) {
			require.True(t, fs.ValidPath(l.dir), l.dir)
			require.True(t, l.usage.path == "" || fs.ValidPath(l.usage.path), l.usage.path)
		}
	})
}

func FuzzCgroupFiles(f *testing.F) {
	for _, seed := range []string{"max 100000\n", "-1 100000", "25000 100000", "0 0", "NaN 1", "usage_usec 12\nuser_usec 3\n", "18446744073709551615"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if cpus, ok := parseQuota(text); ok {
			require.Positive(t, cpus)
		}
		for _, v2 := range []bool{false, true} {
			spent, _ := parseUsage(text, v2)
			require.GreaterOrEqual(t, spent.Nanoseconds(), int64(0))
		}
	})
}
