// Package httpmw connects net/http to Headgate, for servers and for clients.
//
// A server wraps its handler with [New]. A request then runs only once the
// controller has admitted it; a refused one gets 503, or 504 if its deadline has
// passed, with a problem+json body, a retry hint, and a header which proves that
// the handler never ran. The handler's context carries the caller's deadline and
// priority. [ConnContext] lets the middleware see how long a request lay in its
// socket, and [Readiness] answers readiness probes.
//
// A request holds its slot until its handler returns, hijacks the connection,
// first flushes a stream (see [MarkStream]) or calls [admission.Detach], and not
// while it waits on a slow client. Probes take no slot. HTTP/1.1 and HTTP/2 work alike, with or
// without TLS.
//
// A client wraps its transport with [NewTransport].
//
// The package only translates: the decisions are made in packages admission and
// outbound. Everything in it is safe for concurrent use.
package httpmw
