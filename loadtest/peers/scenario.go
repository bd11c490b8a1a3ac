package main

import (
	"fmt"
	"strconv"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

// scenario is one experiment. A row of the targets has one or several.
type scenario struct {
	row   string
	title string
	conditions
	course course
	// figures are shown in this order, and the first decides who the best peer is.
	figures []figure
	targets []target
	// compared scenarios are run on every guard by default.
	compared bool
	// protocols replaces HTTP/1.1 and gRPC.
	protocols []engine.Protocol
	// contenders replaces the guards.
	contenders []string
	pods       int
	// repeats is the least number of Headgate's runs by default.
	repeats int
}

func (s *scenario) numbered() bool {
	_, err := strconv.Atoi(s.row)
	return err == nil
}

// id names the scenario in saved results.
func (s *scenario) id() string { return s.row + ": " + s.title }

func on(workload string) conditions { return conditions{Workload: workload} }

var (
	overloadFigures = []figure{goodput, critical, p99, settledP99}
	cpuTargets      = []target{fixed(goodput, 90), fixed(critical, 99.9), fixed(settledP99, 25)}
	poolTargets     = []target{fixed(goodput, 95), fixed(critical, 99.5), relative(settledP99, 1.1, bestPeer)}
	sharedTargets   = []target{fixed(goodput, 85), fixed(critical, 99)}
	onlyHTTP        = []engine.Protocol{engine.HTTP1}
)

var scenarios = func() (all []*scenario) {
	add := func(s scenario) {
		if s.figures == nil {
			s.figures = overloadFigures
		}
		all = append(all, &s)
	}
	threefold := overload{load: 3, length: overloadLength}

	add(scenario{row: "1", title: "cpu at 3x", conditions: on("cpu"), course: threefold, compared: true, targets: cpuTargets})
	add(scenario{row: "2", title: "cpu at 6x", conditions: on("cpu"), course: overload{load: 6, length: overloadLength},
		targets: []target{fixed(goodput, 80), fixed(critical, 99)}})
	add(scenario{row: "3", title: "mixed at 3x", conditions: on("mixed"), course: threefold, compared: true,
		targets: []target{fixed(goodput, 90), fixed(critical, 99.9), relative(settledP99, 1.0/3, bestPeer)}})
	storms := func(row, w string, more ...target) {
		s := scenario{row: row, title: "storm on " + w, conditions: on(w), compared: true, pods: 400, repeats: 10,
			course:  storm{load: calmLoad, length: 2 * time.Second, retries: 3},
			figures: []figure{recovery}, targets: append(more, fixed(recovery, 0.3), always(recovery, 0.6))}
		add(s)
		s.title, s.pods, s.protocols = s.title+", one pool of connections", 1, onlyHTTP
		add(s)
	}
	storms("4", "cpu")
	storms("4", "mixed")
	storms("5", "pool", target{figure: recovery, bound: 1, reference: bestPeer, slack: 0.1})
	for _, w := range []string{"pool", "tail"} {
		add(scenario{row: "6", title: w + " at 3x", conditions: on(w), course: threefold, compared: true, targets: poolTargets})
	}
	add(scenario{row: "7", title: "pool becomes 4 times slower", conditions: on("pool"), compared: true,
		course:  overload{load: 0.7, length: overloadLength, slowdown: 4},
		targets: []target{fixed(goodput, 95), fixed(critical, 99), relative(settledP99, 1.1, bestPeer)}})
	add(scenario{row: "8", title: "elastic becomes 10 times slower", conditions: on("elastic"), compared: true,
		course:  overload{load: 1, length: 10 * time.Second, slowdown: 10},
		figures: []figure{success, p99}, targets: []target{fixed(success, 99)}})
	add(scenario{row: "9", title: "wide at 0.7 from the first instant", conditions: on("wide"), compared: true,
		course:  overload{load: 0.7, length: 2 * time.Second, cold: true},
		figures: []figure{success, refused, p99}, targets: []target{fixed(refused, 0)}})
	add(scenario{row: "10", title: "wide at 3x", conditions: on("wide"), course: overload{load: 3, length: overloadLength},
		figures: []figure{goodput, settledCritical, settledP99, slowdown},
		targets: []target{fixed(goodput, 95), fixed(settledCritical, 99), fixed(slowdown, 3)}})
	calm := func(row, w string) {
		add(scenario{row: row, title: w + " at 0.7, then 0.85", conditions: on(w), course: healthy{},
			figures: []figure{busyAboveLow, refused, p99, busyP99},
			targets: []target{fixed(refused, 0), fixed(busyAboveLow, 99.9), relative(p99, 1.2, bare), relative(busyP99, 1.2, bare)}})
	}
	for _, w := range []string{"cpu", "mixed", "pool", "tail", "wide", "elastic"} {
		calm("11", w)
	}
	add(scenario{row: "12", title: "cpu at 0.3 beside a busy goroutine", conditions: conditions{Workload: "cpu", Spin: true},
		course:  overload{load: 0.3, length: 4 * time.Second, cold: true},
		figures: []figure{aboveLow, success, p99}, targets: []target{fixed(aboveLow, 99.9)}})
	for _, w := range []string{"cpu", "pool"} {
		add(scenario{row: "13", title: w + " starts into 3x", conditions: on(w),
			course: overload{load: 3, length: overloadLength, cold: true, skip: time.Second}, targets: []target{fixed(goodput, 90)}})
	}
	cost := func(w string, goal target) {
		add(scenario{row: "15", title: "closed loop, " + w + " handler", conditions: on(w), course: closedLoop{},
			figures: []figure{throughput, perRequest}, targets: []target{goal}})
	}
	cost("light", relative(throughput, 0.97, bare))
	cost("empty", target{figure: perRequest, bound: 1, reference: bare, slack: 3})
	add(scenario{row: "17", title: "cpu at 3x with half a CPU", conditions: conditions{Workload: "cpu", Quota: 0.5}, course: threefold, targets: sharedTargets})
	add(scenario{row: "17", title: "cpu at 3x beside a busy process", conditions: conditions{Workload: "cpu", Neighbour: true}, course: threefold, targets: sharedTargets})
	// Streams are 15 parts in 16 of the work, so this load makes them 3x.
	add(scenario{row: "18", title: "streams at 3x beside critical calls", conditions: conditions{Workload: "cpu", Streams: true},
		course: overload{load: 3.2, length: overloadLength}, protocols: []engine.Protocol{engine.GRPC},
		figures: []figure{critical, p99}, targets: []target{fixed(critical, 99)}})

	normal := func(path string, rate, calm float64) flow {
		return flow{path: path, level: priority.Normal, rate: rate, calm: calm}
	}
	add(scenario{row: "21", title: "250 ms of CPU now and then, beside light requests", conditions: on("login"),
		course:  flows{length: 20 * time.Second, of: []flow{normal(workPath, 1.5, 1), normal(sidePath, 300, 1)}},
		figures: []figure{success, p99}, targets: []target{fixed(success, 100), relative(p99, 2, bare)}})
	add(scenario{row: "22", title: "300 calls of 3 ms within 300 ms", conditions: on("burst"),
		course:  flows{length: 300 * ms, burst: true, of: []flow{normal(workPath, 1000, 0.05)}},
		figures: []figure{success, p99}, targets: []target{fixed(success, 100)}})
	add(scenario{row: "23", title: "a costly route at 2.8x beside a cheap one", conditions: on("costly"),
		course: flows{length: overloadLength, of: []flow{
			{path: workPath, load: 2.8, calm: calmLoad / 2.8}, {path: sidePath, rate: 300, calm: 1, success: cheapSuccess},
		}},
		figures: []figure{goodput, cheapSuccess}, targets: []target{fixed(cheapSuccess, 99), fixed(goodput, 85)}})
	add(scenario{row: "24", title: "streams that wait for a pool, at 3x", conditions: on("streams"), course: threefold,
		targets: []target{fixed(goodput, 90), fixed(critical, 99)}})

	criticalCalls := flow{path: sidePath, level: priority.Critical, rate: 200, calm: 1, success: critical}
	// The peers that watch the CPU need a cgroup of their own.
	memoryGuards := []string{headgate, bare, pollingName, semaphore, "failsafe", "vegas", "vegas-lifo"}
	for _, limited := range []bool{false, true} {
		title := "requests hold 20 MiB each"
		if limited {
			title += ", with GOMEMLIMIT"
		}
		add(scenario{row: "25", title: title, conditions: conditions{Workload: "large", Memory: containerMemory, GoMemLimit: limited},
			course:     flows{length: overloadLength, of: []flow{{path: workPath, rate: 60, calm: 0.1, served: largeServed}, criticalCalls}},
			contenders: memoryGuards, figures: []figure{critical, alive, largeServed},
			targets: []target{always(alive, 100), fixed(critical, 99.9), fixed(largeServed, 15)}})
	}
	for _, w := range [][2]string{{"heap", "a steady heap at 80%"}, {"cache", "a full page cache"}, {"leak", "a leak outside the requests"}} {
		add(scenario{row: "26", title: w[1], conditions: conditions{Workload: w[0], Memory: containerMemory, GoMemLimit: w[0] != "cache"},
			course:     flows{length: 16 * time.Second, of: []flow{normal(workPath, 300, 1)}},
			contenders: memoryGuards, figures: []figure{settledSuccess, success, alive, p99},
			targets: []target{always(alive, 100), fixed(settledSuccess, 100)}})
	}
	// Over HTTP/1.1 a caller whose connection is busy would open a new one. Over
	// HTTP/2 it connects with its first call, so all must call before the storm.
	onKeptConnections := criticalCalls
	onKeptConnections.protocol, onKeptConnections.pods = engine.HTTP2, 10
	add(scenario{row: "27", title: "1,400 TLS handshakes a second", conditions: conditions{Workload: "handshakes", TLS: true, RSA: true},
		course: flows{length: overloadLength, of: []flow{
			{path: workPath, rate: 1400, calm: 0.1, reconnects: true, success: newSuccess}, onKeptConnections,
		}},
		protocols: onlyHTTP, compared: true, figures: []figure{newSuccess, critical}, targets: []target{fixed(newSuccess, 35), fixed(critical, 99.9)}})
	add(scenario{row: "28", title: "heavy allocation at 3x", conditions: on("alloc"), course: threefold, compared: true,
		targets: []target{fixed(goodput, 80), fixed(critical, 99)}})
	for _, load := range []float64{0.5, 0.9} {
		for _, cut := range []float64{0.5, 0.95} {
			for _, length := range []time.Duration{2 * time.Second, 20 * time.Second} {
				add(scenario{row: "36", title: fmt.Sprintf("the CPU is cut by %.0f%% for %v at %v", 100*cut, length, load),
					conditions: conditions{Workload: "resent", Quota: 1}, course: storm{load: load, length: length, retries: 4, cut: cut},
					figures: []figure{recovery}, targets: []target{always(recovery, 3)}})
			}
		}
	}

	add(scenario{row: "tls", title: "cpu at 3x over TLS", conditions: conditions{Workload: "cpu", TLS: true}, course: threefold, targets: cpuTargets})
	add(scenario{row: "one-connection", title: "cpu at 3x on one HTTP/2 connection", conditions: on("cpu"), course: threefold, pods: 1,
		protocols: []engine.Protocol{engine.HTTP2, engine.GRPC}, targets: cpuTargets})
	// On a machine with only two CPUs, the generator takes part of the second.
	add(scenario{row: "two-cores", title: "cpu at 3x on two cores", conditions: conditions{Workload: "cpu", TwoCores: true}, course: threefold, targets: sharedTargets})
	calm("alloc", "alloc")
	// The first pool gets 6 parts in 7 of the load: 3x, and 0.5x for the other.
	add(scenario{row: "groups", title: "one pool at 3x, another at 0.5", conditions: conditions{Workload: "pool", Groups: true},
		course:  overload{load: 3.5, length: overloadLength},
		figures: []figure{goodput, critical, calmSuccess}, targets: []target{fixed(goodput, 95), fixed(critical, 99.5), fixed(calmSuccess, 99.9)}})
	add(scenario{row: "survival", title: "highest overload of cpu with half the goodput left", conditions: on("cpu"), course: survival{}, figures: []figure{survived}})

	byVegeta := overload{load: 3, length: overloadLength, vegeta: true}
	add(scenario{row: "vegeta", title: "cpu at 3x from vegeta", conditions: on("cpu"), course: byVegeta, protocols: onlyHTTP, targets: cpuTargets})
	for _, w := range []string{"pool", "tail"} {
		add(scenario{row: "vegeta", title: w + " at 3x from vegeta", conditions: on(w), course: byVegeta, protocols: onlyHTTP, compared: true, targets: poolTargets})
	}
	add(scenario{row: "schedule", title: "load generators against a collapsing server", conditions: on("cpu"), course: schedule{},
		protocols: onlyHTTP, contenders: []string{headgate, vegetaName}, figures: []figure{holdsAt, fallsAt},
		targets: []target{{figure: holdsAt, bound: 2, reference: vegetaName, theirs: fallsAt}}})
	return all
}()
