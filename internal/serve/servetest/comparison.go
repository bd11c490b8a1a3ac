package servetest

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
)

// Comparison compares the throughput of servers on real sockets. They share a process
// of their own with one CPU, and take turns under the same closed loop, so that
// whatever else the machine does falls on all alike.
type Comparison struct {
	// Listen starts a server that calls work for each request, behind ctrl unless
	// that is nil, and returns its address.
	Listen func(b *testing.B, ctrl *admission.Controller, work func()) string
	// Dial connects a caller. send reports whether its request was served.
	Dial func(b *testing.B, address string) (send func() bool)
}

const (
	roundsEnv   = "HEADGATE_BENCH_ROUNDS"
	callerCount = 16
	turnLength  = 50 * time.Millisecond
)

// Run reports on b.N turns of each server. "kept" is the protected server's
// throughput as a share of the bare one's, and "kept-cpu" the same for requests
// served in a second of the server's CPU time, which is what throughput comes to
// when the client is not the bottleneck. The times are the server's CPU for one
// request, with all that net/http or gRPC spends on it.
func (c Comparison) Run(b *testing.B) {
	for _, handler := range []time.Duration{0, 100 * time.Microsecond} {
		b.Run("handler="+handler.String(), func(b *testing.B) {
			if rounds, err := strconv.Atoi(os.Getenv(roundsEnv)); err == nil {
				c.serve(b, rounds)
			}
			c.drive(b, roundsFor(handler))
		})
	}
}

func hash(rounds int) (sum [sha256.Size]byte) {
	for range rounds {
		sum = sha256.Sum256(sum[:])
	}
	return sum
}

func roundsFor(work time.Duration) int {
	const sample = 1000
	quickest := time.Hour
	for range 50 {
		start := time.Now()
		hash(sample)
		quickest = min(quickest, time.Since(start))
	}
	return int(work * sample / max(quickest, 1))
}

// serve is the servers' process. It prints their addresses, then answers each
// line of its input with its CPU time.
func (c Comparison) serve(b *testing.B, rounds int) {
	protected, err := admission.New(admission.Config{})
	require.NoError(b, err)
	Scrape(b, protected)
	refusing := Controller(b, 0)
	refusing.RefuseAll(admission.QueueFull)
	work := func() { hash(rounds) }
	fmt.Println("\nservers", c.Listen(b, nil, work), c.Listen(b, protected, work), c.Listen(b, refusing, work))
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		fmt.Println(int64(cpuTime()))
	}
	os.Exit(0)
}

func (c Comparison) drive(b *testing.B, rounds int) {
	name := "^" + strings.ReplaceAll(b.Name(), "/", "$/^") + "$"
	server := exec.Command(os.Args[0], "-test.run=^$", "-test.bench="+name)
	server.Env = append(os.Environ(), "GOMAXPROCS=1", fmt.Sprint(roundsEnv, "=", rounds))
	ask, err := server.StdinPipe()
	require.NoError(b, err)
	pipe, err := server.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, server.Start())
	defer func() {
		ask.Close()
		assert.NoError(b, server.Wait())
	}()

	out := bufio.NewScanner(pipe)
	for !strings.HasPrefix(out.Text(), "servers ") {
		require.True(b, out.Scan(), "the servers did not start")
	}
	const bare, protected, refusing = 0, 1, 2
	var callers [3][]func() bool
	for arm, address := range strings.Fields(out.Text())[1:] {
		for range callerCount {
			callers[arm] = append(callers[arm], c.Dial(b, address))
		}
	}
	serverCPU := func() float64 {
		_, _ = io.WriteString(ask, "\n")
		require.True(b, out.Scan())
		ns, err := strconv.ParseFloat(out.Text(), 64)
		require.NoError(b, err)
		return ns
	}

	// Totals, not medians: a turn is about as long as a garbage collection cycle,
	// so a median turn has a whole collection in it or none.
	var requests, seconds, cpu [3]float64
	for i := 0; b.Loop(); i++ {
		for _, arm := range [2][3]int{{bare, protected, refusing}, {protected, bare, refusing}}[i%2] {
			start, before := time.Now(), serverCPU()
			requests[arm] += takeTurn(callers[arm], arm != refusing)
			seconds[arm] += time.Since(start).Seconds()
			cpu[arm] += serverCPU() - before
		}
	}
	each := func(total [3]float64, arm int) float64 { return total[arm] / requests[arm] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(each(seconds, bare)/each(seconds, protected), "kept")
	b.ReportMetric(each(cpu, bare)/each(cpu, protected), "kept-cpu")
	b.ReportMetric(each(cpu, bare), "bare-ns")
	b.ReportMetric(each(cpu, protected), "protected-ns")
	b.ReportMetric(each(cpu, refusing), "refusal-ns")
}

// takeTurn returns the number of requests that ended as wanted.
func takeTurn(callers []func() bool, wantServed bool) float64 {
	var n atomic.Int64
	var wg sync.WaitGroup
	end := time.Now().Add(turnLength)
	for _, send := range callers {
		wg.Go(func() {
			for time.Until(end) > 0 {
				if send() == wantServed {
					n.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return float64(n.Load())
}
