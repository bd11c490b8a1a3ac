package grpcmw

import (
	"encoding/json"
	"sync"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/serviceconfig"
	"google.golang.org/grpc/status"
)

const (
	// frozenCalls in a row are seldom all overtaken by chance. If they are, the
	// replica is skipped only until its next answer.
	frozenCalls = 4
	// The time between the calls that probe a frozen replica doubles from the first to the last.
	firstProbeGap, lastProbeGap = time.Second, 4 * time.Second
	// maxPicks bounds the search for another replica.
	maxPicks = 16
)

// SkipFrozen returns a balancer that works as child does, but skips a replica that
// has stopped answering. Its name is "skip_frozen_" followed by the child's, and it
// takes the child's config. Pass it to [balancer.Register] in an init function.
//
// A replica is taken for frozen when it has been sent four calls since its last
// answer, and a later call has succeeded elsewhere. That takes about one latency,
// and no call has to time out first. It then gets one call every 1 to 4 s, and its
// full share once it answers. A refusal is an answer. Calls with no deadline may be
// streams, and do not count; under a policy, every unary call has one.
func SkipFrozen(child balancer.Builder) balancer.Builder { return skipBuilder{child} }

type skipBuilder struct{ child balancer.Builder }

func (b skipBuilder) Name() string { return "skip_frozen_" + b.child.Name() }

func (b skipBuilder) Build(conn balancer.ClientConn, opts balancer.BuildOptions) balancer.Balancer {
	return b.child.Build(skipConn{conn}, opts)
}

func (b skipBuilder) ParseConfig(config json.RawMessage) (parsed serviceconfig.LoadBalancingConfig, err error) {
	if parser, ok := b.child.(balancer.ConfigParser); ok {
		parsed, err = parser.ParseConfig(config)
	}
	return parsed, err
}

type skipConn struct{ balancer.ClientConn }

// UpdateState starts afresh with each picker, so nothing is kept of replicas that have gone.
func (c skipConn) UpdateState(state balancer.State) {
	state.Picker = &skipPicker{child: state.Picker, replicas: map[balancer.SubConn]*replica{}}
	c.ClientConn.UpdateState(state)
}

type skipPicker struct {
	child balancer.Picker

	mu              sync.Mutex
	replicas        map[balancer.SubConn]*replica
	sent, succeeded uint64 // the numbers of the last call, and of the newest that has succeeded
}

// replica is what has happened since a replica's last answer.
type replica struct {
	calls    int
	decisive uint64 // the number of the call that made frozenCalls
	probeGap time.Duration
	probeAt  time.Time
}

func (p *skipPicker) Pick(info balancer.PickInfo) (balancer.PickResult, error) {
	for picks := 1; ; picks++ {
		result, err := p.child.Pick(info)
		if err != nil {
			return result, err
		}
		if picks == maxPicks || !p.skips(result.SubConn) {
			if _, timed := info.Ctx.Deadline(); timed {
				result.Done = p.track(result.SubConn, result.Done)
			}
			return result, nil
		}
		if result.Done != nil {
			// A child that counts calls in flight must see this one until it has picked another.
			defer result.Done(balancer.DoneInfo{})
		}
	}
}

// skips reports whether a replica seems frozen, and no probe is due.
func (p *skipPicker) skips(conn balancer.SubConn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.replicas[conn]
	if r == nil || r.calls < frozenCalls || p.succeeded < r.decisive {
		return false
	}
	now, probed := time.Now(), r.probeGap > 0
	if now.Before(r.probeAt) {
		return true
	}
	r.probeGap = min(max(2*r.probeGap, firstProbeGap), lastProbeGap)
	r.probeAt = now.Add(r.probeGap)
	return !probed
}

// track counts a call, and returns the function to call in place of done, which may be nil.
func (p *skipPicker) track(conn balancer.SubConn, done func(balancer.DoneInfo)) func(balancer.DoneInfo) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.replicas[conn]
	if r == nil {
		r = new(replica)
		p.replicas[conn] = r
	}
	p.sent++
	if r.calls++; r.calls == frozenCalls {
		r.decisive = p.sent
	}
	number := p.sent
	return func(info balancer.DoneInfo) {
		if code := status.Code(info.Err); info.BytesReceived && code != codes.DeadlineExceeded && code != codes.Canceled {
			p.answered(r, number, code == codes.OK)
		}
		if done != nil {
			done(info)
		}
	}
}

// answered clears a replica. Only a success speaks against the others, or one that
// refuses quickly would attract their calls.
func (p *skipPicker) answered(r *replica, number uint64, succeeded bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if *r = (replica{}); succeeded {
		p.succeeded = max(p.succeeded, number)
	}
}
