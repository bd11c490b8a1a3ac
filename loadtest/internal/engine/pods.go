package engine

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
	"github.com/headgate-go/headgate/priority"
)

const (
	connectTimeout = 10 * time.Second
	// Fewer pods connect at once than the shortest usual listen backlog, 128.
	connectAtOnce = 32
)

// client is one pod's way to the server. It is safe for concurrent use.
type client interface {
	// connect opens the pod's first connection.
	connect(ctx context.Context) error
	// send makes the call's next attempt.
	send(ctx context.Context, c *call, timeout time.Duration) verdict
	// close ends the pod's connections, and any attempts on them.
	close()
}

// call is a request on its way. A worker reuses one for all its requests.
type call struct {
	job
	lag         time.Duration
	key         string
	hideTimeout bool
	attempts    []verdict

	// Buffers for HTTP/1.1, which would be many more if connections owned them.
	out []byte
	in  *bufio.Reader
}

func (c *call) reset(j job, lag time.Duration) {
	c.job, c.lag, c.key, c.attempts = j, lag, "", c.attempts[:0]
}

// attempt sends the call once more, and records the verdict.
func (c *call) attempt(ctx context.Context, pod client, timeout time.Duration) verdict {
	v := pod.send(ctx, c, timeout)
	c.attempts = append(c.attempts, v)
	return v
}

// addHeaders gives add the headers that differ from one attempt to another.
func (c *call) addHeaders(timeout time.Duration, add func(name, value string)) {
	if !c.hideTimeout && timeout > 0 {
		add(wire.Timeout, strconv.FormatInt(max(timeout.Milliseconds(), 1), 10))
	}
	if c.key != "" {
		add(wire.IdempotencyKey, c.key)
	}
	if n := len(c.attempts); n > 0 {
		add(wire.Attempt, strconv.Itoa(n+1))
	}
}

func (c *call) fate(outcome Outcome) Fate {
	if outcome.Kind() == OK {
		return Approved
	}
	for _, attempt := range c.attempts {
		if attempt.mayHaveRun {
			return Unknown
		}
	}
	return NotApplied
}

// pods are the connected callers of one run.
type pods struct {
	plan      *Plan
	dialer    *dialer
	clients   []client
	policies  []*outbound.Policy // one for each pod, if the callers use them
	keyPrefix string
	end       time.Time // of a closed loop
	closing   sync.Once
}

func connect(ctx context.Context, plan *Plan, target *url.URL) (*pods, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	d, err := newDialer(ctx, plan, target)
	if err != nil {
		return nil, err
	}
	var newClient func() (client, error)
	switch plan.Protocol {
	case GRPC:
		newClient, err = grpcClients(ctx, plan, d)
	case HTTP1:
		newClient, err = http1Clients(plan, target, d)
	case HTTP2:
		newClient, err = http2Clients(plan, target, d)
	}
	if err != nil {
		return nil, err
	}

	p := &pods{plan: plan, dialer: d, keyPrefix: rand.Text()[:16] + "-"}
	if p.policies, err = newPolicies(plan); err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(connectAtOnce)
	for i := 0; i < plan.Pods && err == nil; i++ {
		var pod client
		if pod, err = newClient(); err == nil {
			p.clients = append(p.clients, pod)
			group.Go(func() error { return pod.connect(ctx) })
		}
	}
	if err = errors.Join(err, group.Wait()); err != nil {
		p.close()
		if d.short.descriptors.Load() > 0 {
			return nil, fmt.Errorf("connecting %d pods: %w; raise the limit on open files (ulimit -n) or use fewer pods", plan.Pods, err)
		}
		return nil, fmt.Errorf("connecting %d pods to %s over %s: %w", plan.Pods, target.Host, plan.Protocol, err)
	}
	return p, nil
}

// perform sends a request as the plan's callers would, and returns how it ended.
func (p *pods) perform(ctx context.Context, c *call) Outcome {
	c.hideTimeout = p.plan.HideTimeout
	keyed := p.plan.Requests[c.request].Keyed
	if keyed {
		c.key = p.keyPrefix + strconv.FormatUint(c.sequence, 10)
	}
	send := p.callAtOnce
	if p.plan.Callers == Outbound {
		send = p.callUnderPolicy
	}
	outcome := send(ctx, c)
	if ctx.Err() != nil && (worthRetrying(outcome) || outcome.Kind() == Withheld) {
		outcome = Outcome(Interrupted)
		// The attempt that the interrupt broke off is not the server's failure.
		if n := len(c.attempts); n > 0 && c.attempts[n-1].outcome.Kind() != Refused {
			c.attempts[n-1].outcome, c.attempts[n-1].err = outcome, nil
		}
	}
	if keyed && p.plan.OnKey != nil {
		p.plan.OnKey(c.request, c.key, c.fate(outcome))
	}
	return outcome
}

func (p *pods) close() {
	p.closing.Do(func() {
		for _, pod := range p.clients {
			pod.close()
		}
	})
}

// callAtOnce makes the attempts of callers that have no policy.
func (p *pods) callAtOnce(ctx context.Context, c *call) Outcome {
	for {
		outcome := c.attempt(ctx, p.clients[c.pod], p.plan.Timeout).outcome
		switch {
		case !worthRetrying(outcome) || ctx.Err() != nil:
			return outcome
		case p.plan.Callers == untilServed && time.Now().Before(p.end):
			time.Sleep(10 * time.Millisecond) // or the refusals would take the server's CPU
		case p.plan.Callers != Immediate || len(c.attempts) > p.plan.Retries:
			return outcome
		}
	}
}

func worthRetrying(outcome Outcome) bool {
	kind := outcome.Kind()
	return kind == Refused || kind == Failed || kind == TimedOut
}

func newPolicies(plan *Plan) (policies []*outbound.Policy, err error) {
	if plan.Callers != Outbound {
		return nil, nil
	}
	policies = make([]*outbound.Policy, plan.Pods)
	for i := 0; i < plan.Pods && err == nil; i++ {
		policies[i], err = outbound.New(outbound.Config{
			Internal:       true,
			AttemptTimeout: plan.Timeout,
			MaxAttempts:    plan.Retries + 1,
			Logger:         slog.New(slog.DiscardHandler),
		})
	}
	return policies, err
}

// callUnderPolicy lets the pod's policy decide on the attempts. They go through
// the same client as those of other callers, so that only the policy differs.
func (p *pods) callUnderPolicy(ctx context.Context, c *call) Outcome {
	request := &p.plan.Requests[c.request]
	ctx = priority.NewContext(ctx, request.Priority)
	err := p.policies[c.pod].Run(ctx, outbound.Call{Effect: request.effect()}, func(a outbound.Attempt) outbound.Result {
		return c.attempt(ctx, p.clients[c.pod], a.Timeout).forPolicy()
	})
	if n := len(c.attempts); n > 0 {
		return c.attempts[n-1].outcome
	}
	if failure, ok := errors.AsType[*outbound.Error](err); ok {
		return Withheld.with(failure.Reason.String())
	}
	return Outcome(Withheld)
}

func (r *Request) effect() outbound.Effect {
	switch {
	case r.Method == http.MethodGet, r.Method == http.MethodHead, r.Method == http.MethodOptions:
		return outbound.Read
	case r.Keyed, r.Method == http.MethodPut, r.Method == http.MethodDelete:
		return outbound.Idempotent
	}
	return outbound.Write
}

var errAttempt = errors.New("the attempt failed")

func (v verdict) forPolicy() outbound.Result {
	kind := v.outcome.Kind()
	result := outbound.Result{Outcome: outbound.Failed, Err: errAttempt, RetryAfter: v.retryAfter}
	switch {
	case kind == OK || kind == Declined || kind == Unexpected:
		return outbound.Result{Outcome: outbound.Answered}
	case v.mayHaveRun:
		result.Overloaded = kind == Refused && v.outcome.Detail() != "http_503" // a plain 503 is a fault, as in httpmw
	case kind == Refused:
		result.Outcome, result.OutOfTime = outbound.Refused, wire.OutOfTime(v.outcome.Detail())
	default:
		result.Outcome, result.Blameless, result.Final = outbound.Unsent, kind == Unsent, kind == Unsent
	}
	if kind == TimedOut {
		result.Err = context.DeadlineExceeded
	}
	return result
}
