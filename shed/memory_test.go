package shed

import (
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const mib = 1 << 20

func tree(files map[string]string) fstest.MapFS {
	root := fstest.MapFS{}
	for name, content := range files {
		root[name] = &fstest.MapFile{Data: []byte(content)}
	}
	return root
}

func inMiB(n int64) string { return fmt.Sprintln(n * mib) }

// v2Stat has 300 MiB of page cache.
func v2Stat(anon, shmem int64) string {
	return "anon " + inMiB(anon) + "file " + inMiB(300+shmem) + "shmem " + inMiB(shmem) + "inactive_anon 77\nslab_reclaimable 99\n"
}

// ownMemory is a runtime with 120 MiB resident, of which 100 are held and 60 live.
func ownMemory(limit int64) func() runtimeMemory {
	return func() runtimeMemory {
		return runtimeMemory{resident: 120 * mib, held: 100 * mib, live: 60 * mib, limit: limit}
	}
}

func TestMemoryIsMeasuredAgainstTheTightestLimit(t *testing.T) {
	const (
		cg, v1  = "sys/fs/cgroup/", "sys/fs/cgroup/memory/"
		v1Mount = "40 36 0:36 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
		v1None  = "9223372036854771712\n"
	)
	type files = map[string]string
	reading := func(allowance int64, source string, others int64) MemoryReading {
		return MemoryReading{Allowance: allowance * mib, AllowanceSource: source, Live: (60 + others) * mib, Held: (100 + others) * mib,
			GarbageCounts: strings.Contains(source, "cgroup")}
	}
	container := func(anon, shmem int64) files {
		return files{cg + "memory.max": inMiB(512), cg + "memory.high": "max\n", cg + "memory.stat": v2Stat(anon, shmem)}
	}
	for name, c := range map[string]struct {
		membership, mounts     string
		files                  files
		goMemLimit, configured int64
		want                   MemoryReading
	}{
		"no cgroups":              {files: files{}, want: reading(0, "", 0)},
		"no limit":                {"0::/app\n", v2Mount, files{cg + "app/memory.max": "max\n"}, 0, 0, reading(0, "", 0)},
		"v2, page cache left out": {"0::/\n", v2Mount, container(120, 0), 0, 0, reading(512, "cgroup v2 limit", 0)},
		"v2, pages never touched": {"0::/\n", v2Mount, container(20, 0), 0, 0, reading(512, "cgroup v2 limit", 0)},
		"v2, cgo and tmpfs count": {"0::/\n", v2Mount, container(150, 40), 0, 0, reading(512, "cgroup v2 limit", 70)},
		"GOMEMLIMIT is lower":     {"0::/\n", v2Mount, container(130, 0), 460 * mib, 0, reading(460, "GOMEMLIMIT", 0)},
		"GOMEMLIMIT has room":     {"0::/\n", v2Mount, container(220, 0), 460 * mib, 0, reading(512, "cgroup v2 limit", 100)},
		"configured":              {"0::/\n", v2Mount, container(220, 0), 460 * mib, 900 * mib, reading(900, "configured", 0)},
		"turned off":              {"0::/\n", v2Mount, container(220, 0), 460 * mib, math.MaxInt64, reading(0, "", 0)},
		"v2, memory.high": {"0::/\n", v2Mount, files{cg + "memory.max": inMiB(512), cg + "memory.high": inMiB(400), cg + "memory.stat": v2Stat(120, 0)},
			0, 0, reading(400, "cgroup v2 limit", 0)},
		"v2, a parent that a sibling fills": {"0::/pod/app\n", v2Mount, files{
			cg + "pod/app/memory.max": inMiB(512), cg + "pod/app/memory.stat": v2Stat(120, 0),
			cg + "pod/memory.max": inMiB(1024), cg + "pod/memory.stat": v2Stat(820, 0),
		}, 0, 0, reading(1024, "parent cgroup v2 limit", 700)},
		"v1 on a hybrid host": {"4:memory:/app\n0::/\n", v1Mount, files{
			v1 + "memory.limit_in_bytes": v1None, v1 + "memory.stat": "hierarchical_memory_limit " + v1None,
			v1 + "app/memory.limit_in_bytes": inMiB(256), v1 + "app/memory.stat": "rss 1\ntotal_cache " + inMiB(100) + "total_rss " + inMiB(130),
		}, 0, 0, reading(256, "cgroup v1 limit", 10)},
		"v1, a hidden parent": {"4:memory:/\n", v1Mount, files{
			v1 + "memory.limit_in_bytes": v1None, v1 + "memory.stat": "hierarchical_memory_limit " + inMiB(300) + "total_rss " + inMiB(120),
		}, 0, 0, reading(300, "cgroup v1 limit", 0)},
	} {
		if c.membership != "" {
			c.files["proc/self/cgroup"], c.files["proc/self/mountinfo"] = c.membership, c.mounts
		}
		if c.goMemLimit == 0 {
			c.goMemLimit = math.MaxInt64
		}
		assert.Equal(t, c.want, newMemoryMeter(tree(c.files), ownMemory(c.goMemLimit)).Sample(time.Now(), c.configured), name)
	}
}

func limitedTree() fstest.MapFS {
	return tree(map[string]string{
		"proc/self/cgroup": "0::/\n", "proc/self/mountinfo": v2Mount,
		"sys/fs/cgroup/memory.max": inMiB(600), "sys/fs/cgroup/memory.stat": v2Stat(120, 0),
	})
}

func TestUnreadableMemoryIsAnErrorAndNoPressure(t *testing.T) {
	for file, contents := range map[string][]string{
		"sys/fs/cgroup/memory.max":  {"", "lots", "-1", "0"},
		"sys/fs/cgroup/memory.stat": {"", "file 1\n", "anon much\n"},
	} {
		for _, content := range contents {
			root, now := limitedTree(), time.Now()
			good := root[file].Data
			root[file].Data = []byte(content)
			meter := newMemoryMeter(root, ownMemory(math.MaxInt64))
			for _, after := range []time.Duration{0, groupUseEvery} {
				got := meter.Sample(now.Add(after), 0)
				require.ErrorContains(t, got.Err, file, content)
				assert.Equal(t, MemoryReading{Err: got.Err}, got)
			}
			root[file].Data = good
			assert.InDelta(t, 0.1, meter.Sample(now.Add(detectEvery), 0).Use(), 1e-9, "after the file has mended")
		}
	}
}

func TestMemoryFiguresAreReadAgainEachAtItsOwnPace(t *testing.T) {
	root, now, own := limitedTree(), time.Now(), ownMemory(math.MaxInt64)()
	meter := newMemoryMeter(root, func() runtimeMemory { return own })
	after := func(d time.Duration) [2]int64 {
		reading := meter.Sample(now.Add(d), 0)
		return [2]int64{reading.Held / mib, reading.Allowance / mib}
	}
	assert.Equal(t, [2]int64{100, 600}, after(0))
	own.held += 20 * mib
	root["sys/fs/cgroup/memory.stat"].Data, root["sys/fs/cgroup/memory.max"].Data = []byte(v2Stat(170, 0)), []byte(inMiB(400))
	assert.Equal(t, [2]int64{120, 600}, after(time.Millisecond))
	assert.Equal(t, [2]int64{170, 600}, after(groupUseEvery))
	assert.Equal(t, [2]int64{170, 400}, after(detectEvery))
}

func TestGarbageIsHeldAndNotLive(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(1 << 30))
	meter := newMemoryMeter(nil, newRuntimeReader())
	runtime.GC()
	before := meter.Sample(time.Now(), 0)
	assert.Equal(t, int64(1<<30), before.Allowance)

	kept, garbage := make([]byte, 32*mib), make([]byte, 64*mib)
	allocated := meter.Sample(time.Now(), 0)
	runtime.KeepAlive(garbage)
	assert.InDelta(t, 96*mib, allocated.Held-before.Held, 8*mib)
	assert.InDelta(t, 0, allocated.Live-before.Live, 8*mib)

	meter.Collect()
	require.Eventually(t, func() bool { return !meter.collecting.Load() }, time.Minute, time.Millisecond)
	collected := meter.Sample(time.Now(), 0)
	assert.Greater(t, collected.Collections, before.Collections)
	assert.InDelta(t, 32*mib, collected.Live-before.Live, 8*mib)
	runtime.KeepAlive(kept)
}

func TestForcedCollectionsTakeATenthOfTheTimeAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		meter, collections := NewMemoryMeter(), 0
		meter.collect = func() { collections++; time.Sleep(100 * time.Millisecond) }
		for range 1900 {
			meter.Collect()
			time.Sleep(5 * time.Millisecond)
		}
		synctest.Wait()
		assert.Equal(t, 10, collections)
	})
}
