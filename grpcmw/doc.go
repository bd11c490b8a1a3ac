// Package grpcmw connects grpc-go to Headgate, for servers and for clients.
//
// A server is built with [ServerOptions]. A call then runs only once the
// controller has admitted it; a refused one gets UNAVAILABLE, or
// DEADLINE_EXCEEDED if its deadline has passed, with a retry hint and a status
// detail which proves that the handler never ran. Calls that have no chance are
// refused before their message is read. The handler's context carries the
// caller's deadline and priority.
//
// A unary call holds its slot until its handler returns. A stream holds it until
// it first sends, waits for the client's next message, or has been silent for a
// second. Health checks take no slot.
//
// A client gets its timeouts, retries and circuit breaker from the client
// interceptors. [SkipFrozen] keeps its calls off a replica that has stopped answering.
//
// The package only translates: the decisions are made in packages admission and
// outbound. Everything in it is safe for concurrent use.
package grpcmw
