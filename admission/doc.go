// Package admission decides whether a request starts now, waits or is refused.
//
// A server that takes on more than it can finish does everything too late. Its
// callers time out and retry, and the retries keep it down long after the cause
// has gone. A [Controller] keeps the work that starts within what the server
// can do, puts the most important first, and refuses the rest at little cost.
//
// Create one controller for the process with [New] and the zero [Config], and
// hand it to package httpmw or grpcmw. For other work, call
// [Controller.Acquire], or [Controller.Wait] in a queue consumer.
//
// A request is refused if its deadline has passed or its caller has left, or if
// it has low priority and the CPU is above the threshold. It starts if there is
// room. Otherwise it waits in a queue, and is checked against its deadline once
// more when its turn comes. The queue serves the oldest request first until it
// is losing callers. It then serves the newest first and, if more still arrives
// than is served, refuses the excess quickly, lowest priority first.
//
// Three things decide whether there is room, besides [Config.MaxConcurrency].
// When the CPU has a backlog, starts are paced: a few at a time, with a poll of
// the network in between. When a route's answers show a queue behind the handler,
// such as for a pool or a lock, that route comes under a concurrency limit, which
// is found by experiment. Near the memory allowance, the requests that hold the
// most memory wait. A healthy server has none of these; when it is busy, it times
// a sample of its requests and admits the rest without a lock or an allocation.
//
// A controller does not limit rates, enforce quotas or coordinate with other
// processes, and it never interrupts work that has started.
//
// Everything in this package is safe for concurrent use.
package admission
