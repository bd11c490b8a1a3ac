package main

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/priority"
)

const (
	mib = 1 << 20
	// containerMemory is the cgroup's limit in the scenarios that have one, and
	// goMemoryLimit is GOMEMLIMIT where that is set: the usual 90% of it.
	containerMemory = 512 * mib
	goMemoryLimit   = containerMemory * 9 / 10
)

// touched returns memory that the kernel has had to provide.
func touched(size int) []byte {
	memory := make([]byte, size)
	for i := 0; i < size; i += os.Getpagesize() {
		memory[i] = 1
	}
	return memory
}

func holding(size int, d time.Duration) func(*machine) work {
	return func(m *machine) work {
		return func(context.Context) error {
			memory := touched(size)
			m.sleep(d)
			runtime.KeepAlive(memory)
			return nil
		}
	}
}

// keptMemory is what the server holds outside its requests.
var keptMemory [][]byte

func keepSteadyHeap() error {
	keptMemory = append(keptMemory, touched(goMemoryLimit*8/10))
	return nil
}

// startLeak takes 95% of GOMEMLIMIT over four seconds, and keeps it.
func startLeak() error {
	const steps = 40
	go func() {
		for range steps {
			keptMemory = append(keptMemory, touched(goMemoryLimit*95/100/steps))
			time.Sleep(100 * ms)
		}
	}()
	return nil
}

// cachedFile stays open, since closing it would empty its page cache.
var cachedFile *os.File

// fillPageCache reads a sparse file of twice the container's size.
func fillPageCache() (err error) {
	if cachedFile, err = os.CreateTemp("", "headgate-peers-"); err != nil {
		return err
	}
	if err := errors.Join(os.Remove(cachedFile.Name()), cachedFile.Truncate(2*containerMemory)); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, cachedFile)
	return err
}

const pollingName = "polling"

// pollingPeer follows the OpenTelemetry Collector's memory limiter, with its
// recommended settings. Each second it reads the heap's size. Above a soft limit it
// refuses everything, and collects garbage every 10 s; above a hard one, at once.
func pollingPeer() peer {
	const hard = containerMemory * 80 / 100
	const soft = hard * 80 / 100
	heap := func() uint64 {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return stats.Alloc
	}
	var refusing atomic.Bool
	go func() {
		var collected time.Time
		for now := range time.Tick(time.Second) {
			if used := heap(); used > hard || used > soft && now.Sub(collected) > 10*time.Second {
				runtime.GC()
				collected = now
			}
			refusing.Store(heap() > soft)
		}
	}()
	return peer{admit: func(context.Context, priority.Level) func(bool) {
		if refusing.Load() {
			return nil
		}
		return func(bool) {}
	}}
}
