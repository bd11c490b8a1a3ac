// Package serve holds what the HTTP and gRPC server middleware share: the trust
// rules, the life of an admitted call, the detection of slow clients, default
// routes, load reports and the content of a refusal.
package serve

import (
	"maps"
	"strings"
	"time"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/deadline"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/priority"
)

// Request is an [admission.Request], with what else its headers said.
type Request struct {
	admission.Request
	// Age is how long ago a trusted proxy received the request.
	Age time.Duration

	due         dues // unlike Deadline, these leave out the timeouts of a proxy and of the server
	attempt     int
	resent      bool
	wantsCutoff bool
	ignored     claimSet    // what an untrusted caller claimed in vain
	untrusted   deadlineSet // the deadlines that an untrusted caller chose
}

// dues are a caller's deadlines. Zero means none.
type dues struct {
	answer time.Time // for the start of the answer
	whole  time.Time // for all of it
}

// deadlineSet is a set of the ways in which a caller sets a handler's deadline.
type deadlineSet uint8

const (
	headerDeadlines deadlineSet = 1 << iota
	parentDeadline              // gRPC has already put it in the context
)

// claimSet is a set of the claims that only a trusted caller may make.
type claimSet uint8

const (
	higherPriority claimSet = 1 << iota
	startTime
	laterAttempt
	chosenCohort
)

// claimHeaders lists the headers that make each claim.
var claimHeaders = [...]struct {
	claim claimSet
	name  string
}{
	{higherPriority, wire.Priority},
	{chosenCohort, wire.Cohort},
	{startTime, wire.RequestStart},
	{laterAttempt, wire.Attempt},
	{laterAttempt, wire.EnvoyAttempt},
	{laterAttempt, wire.PreviousAttempts},
}

// NewRequest applies the trust rules to a request's claims. level is the
// priority that the server itself would give it, and waited is how long it lay
// in its socket. trusted is called only if its answer matters.
func NewRequest(claims wire.Claims, level priority.Level, waited time.Duration, trusted func() bool) Request {
	r := Request{resent: claims.Resent}
	if needTrust, deadlines := needingTrust(&claims, level), deadlinesIn(&claims); (needTrust != 0 || deadlines != 0) && !trusted() {
		r.ignored, r.untrusted = needTrust, deadlines
	}
	r.Priority = level
	if claims.HasPriority && r.ignored&higherPriority == 0 {
		r.Priority = claims.Priority
	}
	if r.ignored&chosenCohort == 0 {
		r.Cohort, r.wantsCutoff = claims.Cohort, claims.Cohort != 0
	}
	if r.ignored&laterAttempt == 0 {
		r.attempt, r.Retry = claims.Attempt, claims.Attempt > 1
	}

	dated := claims.Start != "" && r.ignored&startTime == 0
	if !dated && !claims.Timeout.Set && !claims.AnswerTimeout.Set && !claims.ProxyTimeout.Set {
		return r
	}
	now := time.Now()
	if dated {
		r.Age, _ = deadline.ParseAge(claims.Start, now)
	}
	if claims.Timeout.Set {
		r.Shorten(now.Add(claims.Timeout.Left - max(waited, r.Age)))
	}
	if claims.AnswerTimeout.Set {
		r.due.answer = now.Add(claims.AnswerTimeout.Left - max(waited, r.Age))
		r.Deadline = deadline.Earliest(r.Deadline, r.due.answer)
	}
	if claims.ProxyTimeout.Set {
		// Envoy's clock started when it sent the request, after any stamp.
		r.Deadline = deadline.Earliest(r.Deadline, now.Add(claims.ProxyTimeout.Left-waited))
	}
	return r
}

func needingTrust(claims *wire.Claims, level priority.Level) (set claimSet) {
	if claims.HasPriority && claims.Priority > level {
		set |= higherPriority
	}
	if claims.Start != "" {
		set |= startTime
	}
	if claims.Attempt > 1 {
		set |= laterAttempt
	}
	if claims.Cohort != 0 {
		set |= chosenCohort
	}
	return set
}

func deadlinesIn(claims *wire.Claims) (set deadlineSet) {
	if claims.Timeout.Set || claims.AnswerTimeout.Set {
		set |= headerDeadlines
	}
	if claims.ContextDeadline {
		set |= parentDeadline
	}
	return set
}

// Shorten moves the caller's deadline to due, if that is sooner.
func (r *Request) Shorten(due time.Time) {
	r.due.whole = deadline.Earliest(r.due.whole, due)
	r.Deadline = deadline.Earliest(r.Deadline, due)
}

// HasIgnoredClaims reports whether an untrusted caller claimed more than it may.
func (r *Request) HasIgnoredClaims() bool { return r.ignored != 0 }

// WithoutIgnoredClaims returns a copy of the request's headers or metadata
// without the claims that were ignored. A handler that forwards its headers
// would otherwise repeat them to a backend that trusts this server.
func (r *Request) WithoutIgnoredClaims(header map[string][]string) map[string][]string {
	header = maps.Clone(header)
	for name := range header {
		for _, h := range claimHeaders {
			if r.ignored&h.claim != 0 && strings.EqualFold(name, h.name) {
				delete(header, name)
			}
		}
	}
	return header
}

// countsAsIgnored leaves out attempt counts and cohorts, which any honest client may send.
func (r *Request) countsAsIgnored() bool { return r.ignored&^(laterAttempt|chosenCohort) != 0 }
