package grpcmw

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/headgate-go/headgate/outbound"
)

func (c *client) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	md, _ := metadata.FromOutgoingContext(ctx)
	s := &clientStream{ctx: ctx, desc: desc, client: c, effect: c.effectOf(method, md, opts), settled: make(chan struct{})}
	s.open = func(ctx context.Context, plan outbound.Attempt, a *clientAttempt) (grpc.ClientStream, error) {
		opts := append(a.watch(opts), grpc.OnFinish(func(err error) { s.finished(a, err) }))
		return open(c.outgoing(ctx, md, plan), desc, conn, method, opts...)
	}
	if desc.ClientStreams {
		s.start.Do(func() { s.run(nil) })
		if s.err != nil {
			return nil, s.err
		}
	}
	return s, nil
}

// clientStream is a stream under a policy. If only the server streams, nothing
// happens until SendMsg supplies the request.
type clientStream struct {
	ctx    context.Context
	desc   *grpc.StreamDesc
	client *client
	effect outbound.Effect
	open   func(context.Context, outbound.Attempt, *clientAttempt) (grpc.ClientStream, error)
	hold   outbound.Hold
	start  sync.Once

	received atomic.Bool  // a message has come
	sending  atomic.Int64 // the time from opened to CloseSend
	sentAll  atomic.Bool  // CloseSend has been called

	// settled is closed when the attempts are over. It guards the fields below.
	settled chan struct{}
	inner   grpc.ClientStream // the last one opened, if any
	last    *clientAttempt
	opened  time.Time
	cancel  context.CancelFunc
	err     error // how the stream ended, if it did so within its attempts
}

// run makes the attempts. exchange takes a new stream as far as an attempt goes;
// with nil that is nowhere.
func (s *clientStream) run(exchange func(grpc.ClientStream) error) {
	live := false
	defer func() {
		if !live {
			s.end() // first, so that a caller who sees the end finds the place free
		}
		close(s.settled)
		if live && s.last.ending.Load() != nil {
			s.conclude(*s.last.ending.Load())
		}
	}()
	ended := false
	s.err = s.client.withStatus(s.client.policy.Run(s.ctx, outbound.Call{Effect: s.effect, Hold: &s.hold}, func(plan outbound.Attempt) outbound.Result {
		// A context deadline would go to the server, and end the whole stream.
		ctx, cancel := context.WithCancel(s.ctx)
		timer := time.AfterFunc(time.Until(plan.Due), cancel)
		s.last, s.cancel = &clientAttempt{internal: s.client.policy.Internal()}, cancel

		var err error
		s.inner, err = s.open(ctx, plan, s.last)
		if !timer.Stop() && (err == nil || status.Code(err) == codes.Canceled) {
			err = status.FromContextError(context.DeadlineExceeded).Err()
		}
		opened := err == nil
		if opened && exchange != nil {
			if err = exchange(s.inner); errors.Is(err, io.EOF) {
				ended, err = true, nil
			}
		}
		if err != nil {
			cancel()
		}
		result := s.last.judge(err)
		result.Stream = opened
		return result
	}))
	if ended {
		s.err = io.EOF
	}
	live, s.opened = s.err == nil, time.Now()
	if live && exchange != nil {
		s.hold.Responded()
	}
}

// finished is called by gRPC when an attempt's stream is over, even if the
// caller has only canceled it and never calls RecvMsg again.
func (s *clientStream) finished(a *clientAttempt, err error) {
	a.ending.Store(&err)
	if s.isSettled() && a == s.last && s.err == nil {
		s.conclude(err)
	}
}

// conclude tells the policy how the stream ended, which is nil for a success.
func (s *clientStream) conclude(err error) {
	if err != nil {
		_ = s.failure(err) // RecvMsg returns it
	}
	s.hold.Release()
}

// failure returns the call's error for a stream that was open and ended in err.
func (s *clientStream) failure(err error) error {
	end := s.last.judge(err)
	if s.desc.ServerStreams {
		end.Stream = true
	} else {
		end.Excluded = time.Duration(s.sending.Load())
		end.Blameless = end.Blameless || (end.OutOfTime && !s.sentAll.Load())
	}
	if s.received.Load() {
		if end.Outcome == outbound.Refused {
			end.Outcome = outbound.Failed // the handler ran, so the refusal is not its own
		}
		// A stream that works is often ended by its deadline.
		end.Blameless = end.Blameless || end.OutOfTime
	}
	return s.client.withStatus(s.hold.Failure(end))
}

func (s *clientStream) end() {
	s.hold.Release()
	if s.cancel != nil {
		s.cancel()
	}
}

func (s *clientStream) isSettled() bool {
	select {
	case <-s.settled:
		return true
	default:
		return false
	}
}

// SendMsg, when only the server streams, returns once the request is on its way,
// as gRPC's own does. The wait for headers goes on in the background: the caller
// may have something to do before the server has anything to say.
func (s *clientStream) SendMsg(request any) error {
	if s.desc.ClientStreams {
		return s.inner.SendMsg(request)
	}
	sent, first := make(chan struct{}), false
	s.start.Do(func() {
		first = true
		if m, ok := request.(proto.Message); ok {
			request = proto.Clone(m) // a retry sends it after SendMsg has returned
		}
		markSent := sync.OnceFunc(func() { close(sent) })
		go s.run(func(inner grpc.ClientStream) error {
			if err := inner.SendMsg(request); err != nil && !errors.Is(err, io.EOF) {
				return err
			}
			_ = inner.CloseSend() // a failure shows in the status
			markSent()
			if header, _ := inner.Header(); header != nil {
				return nil
			}
			// It ended without headers, so there is no message, only the status.
			return inner.RecvMsg(nil)
		})
	})
	if !first {
		return status.Error(codes.Internal, "SendMsg called twice on a stream that takes one request")
	}
	select {
	case <-sent:
	case <-s.settled:
		select {
		case <-sent:
		default:
			return s.err
		}
	}
	return nil
}

func (s *clientStream) CloseSend() error {
	if s.desc.ClientStreams {
		s.sending.Store(int64(time.Since(s.opened)))
		s.sentAll.Store(true)
		return s.inner.CloseSend()
	}
	s.forgo(status.Error(codes.Internal, "CloseSend called before the request was sent"))
	return nil
}

// forgo ends a stream whose request has not come, if it has not.
func (s *clientStream) forgo(err error) {
	s.start.Do(func() {
		s.err = err
		close(s.settled)
	})
}

func (s *clientStream) await() {
	select {
	case <-s.settled:
	case <-s.ctx.Done():
		s.forgo(status.FromContextError(s.ctx.Err()).Err())
		<-s.settled
	}
}

func (s *clientStream) RecvMsg(m any) error {
	if s.await(); s.err != nil {
		return s.err
	}
	err := s.inner.RecvMsg(m)
	if err != nil || !s.desc.ServerStreams {
		defer s.end()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return s.failure(err)
	}
	if !s.received.Swap(true) && s.desc.ClientStreams {
		s.hold.Responded()
	}
	return err
}

func (s *clientStream) Header() (metadata.MD, error) {
	if s.await(); s.inner == nil {
		return nil, nil // as gRPC does: RecvMsg has the status
	}
	return s.inner.Header()
}

func (s *clientStream) Trailer() metadata.MD {
	if !s.isSettled() || s.inner == nil {
		return nil
	}
	return s.inner.Trailer()
}

func (s *clientStream) Context() context.Context {
	if !s.isSettled() || s.inner == nil {
		return s.ctx
	}
	return s.inner.Context()
}
