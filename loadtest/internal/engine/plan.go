// Package engine generates load on an HTTP/1.1, HTTP/2 or gRPC server and
// records the outcome of every request.
//
// [Run] is normally an open loop: requests leave on a schedule, whatever the
// server does, and each is timed from when it was due. A slow server therefore
// cannot lower its own load or hide a pause from the percentiles.
//
// The load comes from simulated pods, each with its own connections and, if
// asked, its own outbound policy. An HTTP/1.1 attempt that times out closes its
// connection; an HTTP/2 or gRPC attempt resets its stream.
//
// A [Result] is a timeline of 100 ms buckets, so its size follows the length of
// the run and not the number of requests.
package engine

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

// Protocol is how the target is spoken to.
type Protocol string

// The protocols. Each uses TLS if the target's scheme is https.
const (
	HTTP1 Protocol = "http"
	HTTP2 Protocol = "http2" // by prior knowledge when there is no TLS
	GRPC  Protocol = "grpc"
)

// Callers is how the simulated callers react to a failure.
type Callers string

// The kinds of caller.
const (
	NoRetry   Callers = "none"      // one attempt
	Immediate Callers = "immediate" // retry at once whatever is not the caller's own error
	Outbound  Callers = "outbound"  // one outbound policy for each pod

	untilServed Callers = "until served" // for [Capacity]
)

// Limits of a plan.
const (
	MaxRate     = 1e6
	MaxPods     = 10_000
	MaxDuration = 24 * time.Hour
)

// Plan describes a run. Target and Requests are required, and Stages for [Run].
// Package scenario checks the range of each setting that comes from a user.
type Plan struct {
	// Target is the server's base URL. A bare host:port means http.
	Target string
	// Protocol is HTTP1 by default.
	Protocol Protocol
	// TLS configures an https target. The default trusts the system's roots.
	TLS *tls.Config

	// Requests is the mix that each arrival is drawn from.
	Requests []Request
	// Stages run one after the other.
	Stages []Stage
	// Workers, if set, makes the run a closed loop: each worker sends its next
	// request when the last has ended. The rates of the stages are then ignored.
	Workers int
	// Warmup is left out of the figures for each request name.
	Warmup time.Duration
	// Even spaces the arrivals evenly. By default they are a Poisson process.
	Even bool
	// Seed fixes the arrivals, the draws from the mix and, unless it is zero, the
	// generated values. It does not fix the idempotency keys.
	Seed uint64
	// Sequence numbers the requests. Runs that share it repeat no generated id.
	Sequence *atomic.Uint64

	// Pods is the number of callers with connections of their own; 16 by default.
	Pods int
	// Callers is NoRetry by default.
	Callers Callers
	// Retries is the most that callers retry one request; 3 by default.
	Retries int
	// Timeout bounds each attempt, and is sent to the server; 5 s by default.
	Timeout time.Duration
	// HideTimeout keeps the timeout from the server, as most HTTP clients do.
	HideTimeout bool
	// MaxWorkers bounds the requests in flight, and so the memory in use; 50,000
	// by default. A run that needs more is invalid.
	MaxWorkers int

	// Stop ends the schedule early when it is closed. Unlike a cancellation, it
	// lets the requests in flight finish and does not count as an interrupt.
	Stop <-chan struct{}

	// OnStart is given time zero of the timeline, once the pods are connected.
	// It must not block.
	OnStart func(time.Time)
	// OnBucket is given each bucket of the timeline, in order, when the last of
	// its requests has ended. It must not change the bucket.
	OnBucket func(index int, b Bucket)
	// OnKey is told the fate of each request that has an idempotency key, with
	// the request's index in Requests. It is called from many goroutines.
	OnKey func(request int, key string, fate Fate)

	lookup func(ctx context.Context, host string) ([]string, error) // replaced by tests
}

// Request is one entry of the mix. Its path, headers and body may hold the
// generated values ${uuid()}, ${seq()} and ${int(LOW,HIGH)}.
type Request struct {
	// Name labels the request in results; the default is its method and path.
	// Entries may share a name, to send one kind of request with several bodies.
	Name string
	// Weight is the entry's share, relative to the others; 1 by default.
	Weight   float64
	Priority priority.Level
	// Method is the HTTP method: by default GET, or POST if there is a body. For
	// gRPC, GET only tells Outbound callers that the call is safe to repeat.
	Method string
	// Path is appended to the target and may have a query. For gRPC it is the
	// method, as "package.Service/Method".
	Path string
	// Header holds the headers, or the gRPC metadata.
	Header http.Header
	// Body is sent as it is over HTTP. For gRPC it is the request message in
	// JSON, which is encoded with the help of the server's reflection.
	Body []byte
	// Encoded says that a gRPC Body is in the protobuf wire format already.
	Encoded bool
	// Stream says that a gRPC method answers with a stream, which is read to its
	// end. Reflection finds this out by itself.
	Stream bool
	// Keyed sends a fresh Idempotency-Key with each request, the same on each of
	// its attempts.
	Keyed bool
	// ExpectStatus, if set, lists the only HTTP statuses or gRPC codes that are a
	// success. ExpectText must be in a successful answer; for gRPC, in its JSON.
	ExpectStatus []int
	ExpectText   string

	uri string // the HTTP path and query, with the target's
}

// Stage is a period of load.
type Stage struct {
	Duration time.Duration `json:"duration_ns"`
	// Rate is in requests a second. At zero nothing is sent.
	Rate float64 `json:"rate"`
	// Ramp makes the rate move evenly from that of the stage before, or from
	// zero, and reach Rate at the end.
	Ramp bool `json:"ramp,omitempty"`
}

// Fate is what a caller knows of a request's effect.
type Fate uint8

// The fates.
const (
	NotApplied Fate = iota // every attempt was unsent, declined, or refused with proof
	Unknown                // it did not succeed, but an attempt may have run
	Approved               // the caller saw it succeed
)

var targetParts = regexp.MustCompile(`^(\w+://)?([^/?#]*)([^?#]*)\??([^#]*)`)

// resolve returns the plan with its defaults filled in, and the scheme and host of its target.
func (p Plan) resolve() (Plan, *url.URL, error) {
	p.Protocol = cmp.Or(p.Protocol, HTTP1)
	p.Callers = cmp.Or(p.Callers, NoRetry)
	p.Pods = min(cmp.Or(p.Pods, 16), cmp.Or(p.Workers, MaxPods))
	p.Retries = cmp.Or(p.Retries, 3)
	p.Timeout = cmp.Or(p.Timeout, 5*time.Second)
	p.MaxWorkers = cmp.Or(p.MaxWorkers, 50_000)
	p.Sequence = cmp.Or(p.Sequence, new(atomic.Uint64))
	if p.lookup == nil {
		p.lookup = net.DefaultResolver.LookupHost
	}

	// The path and query stay text: parsing would escape their placeholders.
	parts := targetParts.FindStringSubmatch(p.Target)
	target, err := url.Parse(cmp.Or(parts[1], "http://") + parts[2])
	if err != nil || target.Hostname() == "" {
		return p, nil, errors.New("the target names no host")
	}
	p.Requests = slices.Clone(p.Requests)
	for i, r := range p.Requests {
		if r, err = r.Resolve(p.Protocol); err != nil {
			return p, nil, fmt.Errorf("request %d: %w", i+1, err)
		}
		path, query, _ := strings.Cut(r.Path, "?")
		if r.uri = parts[3]; r.Path != "" {
			r.uri = strings.TrimSuffix(r.uri, "/") + "/" + strings.TrimPrefix(path, "/")
		}
		if query = strings.Trim(parts[4]+"&"+query, "&"); query != "" {
			r.uri += "?" + query
		}
		r.Header = r.headerWithDefaults(target.User)
		p.Requests[i] = r
	}
	return p, &url.URL{Scheme: target.Scheme, Host: target.Host}, nil
}

func (r *Request) headerWithDefaults(user *url.Userinfo) http.Header {
	header := http.Header{"User-Agent": {"headgate-loadtest"}, wire.Priority: {r.Priority.String()}}
	if password, _ := user.Password(); user != nil {
		(&http.Request{Header: header}).SetBasicAuth(user.Username(), password)
	}
	for name, values := range r.Header {
		header[http.CanonicalHeaderKey(name)] = values
	}
	if r.Keyed {
		header.Del(wire.IdempotencyKey)
	}
	return header
}

// HostPort returns the address to dial for an http or https target.
func HostPort(target *url.URL) string {
	port := "80"
	if target.Scheme == "https" {
		port = "443"
	}
	return net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), port))
}

// texts returns the parts of the request that may hold generated values.
func (r *Request) texts() []string {
	texts := slices.Concat(slices.Collect(maps.Values(r.Header))...)
	return append(texts, r.Path, r.uri, string(r.Body))
}

// Resolve fills in the request's defaults, or reports why it cannot be sent.
func (r Request) Resolve(protocol Protocol) (Request, error) {
	r.Weight = cmp.Or(r.Weight, 1)
	if protocol == GRPC {
		method := strings.TrimPrefix(r.Path, "/")
		cut := strings.LastIndexByte(method, '/')
		if cut < 0 {
			cut = strings.LastIndexByte(method, '.')
		}
		if cut <= 0 || cut == len(method)-1 {
			return r, fmt.Errorf("gRPC method %q is not of the form package.Service/Method", r.Path)
		}
		r.Path = "/" + method[:cut] + "/" + method[cut+1:]
		r.Name = cmp.Or(r.Name, r.Path[1:])
		return r, nil
	}
	if r.Method == "" && len(r.Body) > 0 {
		r.Method = http.MethodPost
	}
	r.Method = strings.ToUpper(cmp.Or(r.Method, http.MethodGet))
	// A query may hold a token, so it stays out of the name.
	path, _, _ := strings.Cut(r.Path, "?")
	r.Name = cmp.Or(r.Name, strings.TrimSpace(r.Method+" "+path))
	_, err := url.PathUnescape(path)
	return r, err
}
