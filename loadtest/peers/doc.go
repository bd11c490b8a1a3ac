// Peers compares Headgate with other Go load shedders, a fixed semaphore and no
// protection at all, and judges it against its targets. It needs Linux and two
// CPUs that nothing else uses.
//
//	go run . -list                                 # the scenarios and their targets
//	go run . -rows 1 -guards headgate -repeats 1 -v 500ms
//	go run . -save all.jsonl -chart all.png        # every numbered row
//	go run . -rows extra                           # TLS, vegeta, the highest overload survived, ...
//	go run . -from all.jsonl -format markdown
//	go test -run '^$' -bench AdmitRelease -cpu 1,2 # row 14
//	go test -run '^$' -bench 'Tasks|Deep'          # rows 30 and 32, which compare callers
//
// The exit status is 0 if no target was missed, 99 if one was, 1 for an error and
// 2 for a bad flag.
//
// # Method
//
// Each trial starts a fresh server process, pinned to one CPU. The load comes from
// another CPU, in an open loop with Poisson arrivals, and each request is timed
// from when it was due. Requests are small POSTs or unary calls from 100 pods:
// 10% critical, 60% normal and 30% low. Callers wait 250 ms (1 s on the tail
// workload, 2 s on wide and elastic), then close the connection or reset the
// stream. A trial in which the generator fell behind is reported and left out.
//
// Capacity is what the bare server finishes in a closed loop, measured once for
// each workload and protocol. Goodput is the answers that arrive in time, as a
// share of it; p99 is of those answers. An overload follows a second at 0.7 of
// capacity, lasts 8 s and is measured from its first instant; a settled figure is
// of its second half. All guards are measured over the same window, three times.
//
// In a storm 400 pods offer 0.7 of capacity and retry any failure three times at
// once, and the server is stopped for 2 s. It has recovered when 99% of each
// 100 ms of requests succeed at the first attempt, for two seconds running. The
// trial ends then, or when it is still unhealthy 15 s after the pause (3 s on the
// pool workload). Each storm is also run with one shared pool of HTTP/1.1
// connections in place of the pods. Headgate runs ten times, and its worst counts too.
//
// In rows 21 to 27 callers send no deadline, and each kind of request has its own
// callers and rate. Rows 25 and 26 run the server in a cgroup of 512 MiB, which
// needs root; GOMEMLIMIT, where it is set, is 90% of that. Go-zero and aegis, which
// watch only the CPU, are left out of those two.
//
// Row 36 is a storm in which a cgroup's CPU quota is cut, which needs root too. A
// request takes 10 ms of CPU, and none has low priority. Callers wait 3 s and
// resend four times.
//
// # Guards
//
// Headgate has the zero admission.Config, its metrics are registered, its
// middleware trusts the generator's headers, and over TLS it has tlsmw.
// The semaphore refuses at once beyond
// a limit that is chosen for each workload. The peers run on their defaults with
// logging off, get a context with the caller's deadline, and are told of timeouts:
//
//   - failsafe: failsafe-go's prioritized adaptive limiter, given each request's
//     priority and calibrated every 100 ms.
//   - go-zero and aegis: their CPU-triggered shedders. Both read the cgroup at
//     /sys/fs/cgroup, so they get one with a one-CPU quota, mounted there in a
//     private namespace; that needs root. Their CPU figures move slowly. On
//     CPU-bound workloads the server therefore spins first: before an overload
//     until the figure reaches the peer's trigger, and otherwise until it reads
//     70%. A trial in which the figure does not move is marked
//     as not comparable.
//   - vegas and vegas-lifo: go-concurrency-limits, without and with its LIFO
//     queue, which drops waiters whose context has ended.
//   - polling, in rows 25 and 26: a limiter that reads the heap's size each second,
//     written after the OpenTelemetry Collector's.
//
// The best peer of a scenario is the library with the best first figure; where
// several tie, a target is judged against the one that is hardest to beat. Unless
// -guards is given, the peers and the semaphore run only in the scenarios that
// -list marks as compared, and the others have just Headgate and the bare server.
package main
