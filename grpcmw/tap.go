package grpcmw

import (
	"context"
	"time"

	"google.golang.org/grpc/tap"

	"github.com/headgate-go/headgate/internal/serve"
)

// maxTapTimeout is the longest timeout of a call that the tap refuses. grpc-go
// does not cancel the context of such a call, so its timer stays in memory until
// it fires. Calls with more time are left to the interceptors.
const maxTapTimeout = 2 * time.Minute

func (g *guard) tap(ctx context.Context, info *tap.Info) (context.Context, error) {
	if g.config.Tap != nil {
		var err error
		if ctx, err = g.config.Tap(ctx, info); err != nil {
			return ctx, err
		}
	}
	var left time.Duration
	due, timed := ctx.Deadline()
	if timed {
		left = time.Until(due)
		if info.Header["x-request-start"] != nil {
			ctx = context.WithValue(ctx, timeoutKey{}, left)
		}
	}
	// grpc-go itself answers a call that arrives expired, so only here can it be
	// counted. Otherwise a healthy server has nothing to gain from a second look.
	expired := timed && left <= 0
	if (!expired && !g.ctrl.Strained()) || left > maxTapTimeout || g.exempt(ctx, info.FullMethodName) {
		return ctx, nil
	}
	request := g.describeEarly(ctx, info)
	if request.WantsCutoff() && !expired && !request.Stream {
		return ctx, nil // the tap cannot send a trailer, and the cut-off saves more than it would
	}
	if err := g.admitter.Screen(ctx, &request); err != nil {
		return ctx, answerTo(request.Refusal(err, g.config.ResourceExhausted)).err
	}
	return ctx, nil
}

// describeEarly describes a call in the tap as its interceptor will.
func (g *guard) describeEarly(ctx context.Context, info *tap.Info) serve.Request {
	request := g.readClaims(ctx, info.FullMethodName, info.Header)
	g.describe(ctx, knownMethods.lookup(info.FullMethodName), &request)
	return request
}

// timeoutKey holds a stamped call's grpc-timeout, which only the tap can know:
// later there is just a deadline, and no telling when its clock was started.
type timeoutKey struct{}

// backdate counts the call's grpc-timeout from a trusted proxy's stamp.
func backdate(ctx context.Context, r *serve.Request) {
	if r.Age == 0 {
		return
	}
	if timeout, ok := ctx.Value(timeoutKey{}).(time.Duration); ok {
		r.Shorten(time.Now().Add(timeout - r.Age))
	}
}
