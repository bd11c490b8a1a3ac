// Package shed measures CPU and memory use against what the process is really
// allowed, and turns CPU use into a share of low-priority requests to refuse.
//
// A container held to 2 of a host's 64 cores is saturated when the host reads
// 3%, and GOMAXPROCS reads 2 under a quota of half a CPU. So the allowance is
// the least of the cgroup quota (v1 or v2, parents included), the CPU affinity
// and GOMAXPROCS. Under a quota, use is that of the cgroup that has the quota,
// since all its processes spend it; otherwise it is the process's own.
//
// The memory allowance is the tightest of the cgroup limits and GOMEMLIMIT. Page
// cache does not count as use, and garbage is told apart from live data.
//
// An admission controller has a [Meter] and a [MemoryMeter] of its own, so most
// programs only meet their readings, in the controller's statistics.
//
// Quotas and changes of affinity are read on Linux only. On macOS and Windows
// the allowance is the number of CPUs or GOMAXPROCS, and the reading says so;
// state a job object's or a container's limit there as the allowance. On no
// system does the figure show CPU time that neighbours take from the process.
package shed

// Share returns the share of low-priority requests to refuse at the given CPU
// use: none at or below the threshold, rising evenly to all of them at full
// use. A threshold of 1 refuses none.
func Share(use, threshold float64) float64 {
	if use > threshold && threshold < 1 {
		return min(1, (use-threshold)/(1-threshold))
	}
	return 0
}
