package grpcmw_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headgate-go/headgate/outbound"
)

var (
	depDownload = &grpc.StreamDesc{ServerStreams: true}
	depUpload   = &grpc.StreamDesc{ClientStreams: true}
	depDuplex   = &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
)

// depOpen does what generated code does for a server stream.
func depOpen(ctx context.Context, conn *grpc.ClientConn, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := conn.NewStream(ctx, desc, method, opts...)
	if err != nil {
		return nil, err
	}
	request := wrapperspb.String("charge 5")
	if err := stream.SendMsg(request); err != nil {
		return nil, err
	}
	request.Value = "reused"
	return stream, stream.CloseSend()
}

func depDrain(stream grpc.ClientStream) (messages int, err error) {
	for ; ; messages++ {
		if err := stream.RecvMsg(new(wrapperspb.StringValue)); errors.Is(err, io.EOF) {
			return messages, nil
		} else if err != nil {
			return messages, err
		}
	}
}

func depServerStream(ctx context.Context, conn *grpc.ClientConn, method string, opts ...grpc.CallOption) error {
	stream, err := depOpen(ctx, conn, depDownload, method, opts...)
	if err == nil {
		_, err = depDrain(stream)
	}
	return err
}

// depTrickle sends a message a second for a minute.
func depTrickle(stream grpc.ServerStream) error {
	for range 60 {
		select {
		case <-time.After(time.Second):
		case <-stream.Context().Done():
		}
		if err := depOK(stream); err != nil {
			return err
		}
	}
	return nil
}

func TestClientDoesNotCutLongStreams(t *testing.T) {
	for _, desc := range []*grpc.StreamDesc{depDownload, depDuplex} {
		synctest.Test(t, func(t *testing.T) {
			conn, _ := depInMemory(t, depTrickle).client(t, outbound.Config{Internal: true})
			start := time.Now()
			stream, err := depOpen(t.Context(), conn, desc, depCharge)
			require.NoError(t, err)
			assert.Zero(t, time.Since(start), "opening waited for the server")
			header, err := stream.Header()
			require.NoError(t, err)
			assert.NotEmpty(t, header)
			messages, err := depDrain(stream)
			assert.NoError(t, err)
			assert.Equal(t, 60, messages)
		})
	}
	synctest.Test(t, func(t *testing.T) {
		conn, _ := depInMemory(t, func(stream grpc.ServerStream) error {
			time.Sleep(time.Minute)
			return depOK(stream)
		}).client(t, outbound.Config{})
		stream, err := depOpen(t.Context(), conn, depUpload, depCharge)
		require.NoError(t, err)
		assert.NoError(t, stream.RecvMsg(new(wrapperspb.StringValue)))
	})
}

func TestClientStreamHoldsItsPlaceUntilItEnds(t *testing.T) {
	for _, desc := range []*grpc.StreamDesc{depDownload, depUpload, depDuplex} {
		for _, after := range []time.Duration{0, 5 * time.Second} { // before and after the headers
			for _, byClosing := range []bool{false, true} {
				synctest.Test(t, func(t *testing.T) {
					conn, policy := depInMemory(t, depTrickle).client(t, outbound.Config{MaxConcurrency: 1})
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					stream, err := depOpen(ctx, conn, desc, depCharge)
					require.NoError(t, err)
					time.Sleep(after)
					_, err = depOpen(ctx, conn, desc, depCharge)
					assert.ErrorContains(t, err, "bulkhead_full (not sent)")

					if byClosing {
						conn.Close()
					} else {
						cancel()
					}
					synctest.Wait()
					assert.Zero(t, policy.Stats().InFlight)
					_, err = depDrain(stream)
					depAssertMayHaveRun(t, err)
				})
			}
		}
	}
}

func TestClientStreamFreesItsPlaceBeforeItsEndIsSeen(t *testing.T) {
	for _, code := range []codes.Code{codes.OK, codes.NotFound} {
		conn, _ := newDependency(t, nil, depFail(code)).client(t, outbound.Config{MaxConcurrency: 1})
		for range 1000 {
			require.Equal(t, code, status.Code(depServerStream(t.Context(), conn, depCharge)), "the next call found the place taken")
		}
	}
}

func TestClientStreamEndings(t *testing.T) {
	then := func(end depHandler) depHandler {
		return func(stream grpc.ServerStream) error { _ = depOK(stream); return end(stream) }
	}
	for name, c := range map[string]struct {
		desc    *grpc.StreamDesc
		handler depHandler
		code    codes.Code
		matches error
	}{
		"empty":                   {depDownload, depFail(codes.OK), codes.OK, nil},
		"broken off":              {depDownload, then(depFail(codes.Unavailable)), codes.Unavailable, outbound.ErrOutcomeUnknown},
		"refused after a message": {depDownload, then(depShed), codes.Unavailable, outbound.ErrOutcomeUnknown},
		"declined":                {depDuplex, then(depFail(codes.NotFound)), codes.NotFound, nil},
		"refused":                 {depDuplex, depShed, codes.Unavailable, outbound.ErrNotSent},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDependency(t, nil, c.handler)
			conn, _ := d.client(t, outbound.Config{Internal: true})
			stream, err := depOpen(depKeyed(t, "k"), conn, c.desc, depCharge)
			require.NoError(t, err)
			_, err = depDrain(stream)
			assert.Equal(t, c.code, status.Code(err))
			for _, outcome := range []error{outbound.ErrNotSent, outbound.ErrOutcomeUnknown} {
				assert.Equal(t, errors.Is(outcome, c.matches), errors.Is(err, outcome), outcome)
			}
			assert.Len(t, d.seen(), 1)
		})
	}
}

func TestClientStreamWithoutARequest(t *testing.T) {
	conn, _ := newDependency(t, nil, depOK).client(t, outbound.Config{})
	ctx, cancel := context.WithCancel(t.Context())
	stream, err := conn.NewStream(ctx, depDownload, depCharge)
	require.NoError(t, err)
	cancel()
	_, err = depDrain(stream)
	assert.Equal(t, codes.Canceled, status.Code(err))
}

func TestClientJudgesAStreamByItsEnd(t *testing.T) {
	broken := depFail(codes.Unavailable)
	for name, c := range map[string]struct {
		desc      *grpc.StreamDesc
		handler   depHandler
		deadline  time.Duration
		ok, opens bool
	}{
		"a first event after 30 s":      {desc: depDownload, handler: depAfter(30*time.Second, depOK), ok: true},
		"no event until the deadline":   {desc: depDownload, handler: depHang, deadline: time.Minute},
		"events until the deadline":     {desc: depDuplex, handler: func(s grpc.ServerStream) error { _ = depOK(s); return depHang(s) }, deadline: 5500 * time.Millisecond},
		"subscriptions cut by a deploy": {desc: depDownload, handler: depAfter(time.Minute, broken)},
		"failed uploads":                {desc: depUpload, handler: broken, opens: true},
		"long uploads that fail":        {desc: depUpload, handler: depAfter(time.Minute, broken), opens: true},
		"failed conversations":          {desc: depDuplex, handler: broken, opens: true},
		"downloads that break off":      {desc: depDownload, handler: func(s grpc.ServerStream) error { _ = depOK(s); return broken(s) }, opens: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				conn, policy := depInMemory(t, c.handler).client(t, outbound.Config{})
				ctx := t.Context()
				if c.deadline > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, c.deadline)
					defer cancel()
				}
				var streams sync.WaitGroup
				for range 25 {
					streams.Go(func() {
						stream, err := depOpen(ctx, conn, c.desc, depCharge)
						if err == nil {
							_, err = depDrain(stream)
						}
						assert.Equal(t, c.ok, err == nil, err)
					})
				}
				streams.Wait()
				synctest.Wait()
				assert.Equal(t, c.opens, policy.Stats().Breaker == outbound.BreakerOpen)
			})
		})
	}
}

func TestAStreamAsTheProbe(t *testing.T) {
	for name, c := range map[string]struct {
		handler depHandler
		want    outbound.BreakerState
	}{
		"fails":    {depAfter(time.Second, depFail(codes.Internal)), outbound.BreakerOpen},
		"succeeds": {depOK, outbound.BreakerClosed},
		"goes on":  {func(s grpc.ServerStream) error { _ = depOK(s); return depHang(s) }, outbound.BreakerClosed},
		"is mute":  {depHang, outbound.BreakerHalfOpen},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				conn, policy := depInMemory(t, append(slices.Repeat([]depHandler{depFail(codes.Internal)}, 20), c.handler)...).client(t, outbound.Config{})
				for range 20 {
					assert.Error(t, depUnary(t.Context(), conn, depCharge))
				}
				time.Sleep(6 * time.Second)
				ctx, cancel := context.WithCancel(t.Context())
				stream, err := depOpen(ctx, conn, depDuplex, depCharge)
				require.NoError(t, err)
				go func() { _, _ = depDrain(stream) }()
				time.Sleep(5500 * time.Millisecond)
				assert.Equal(t, c.want, policy.Stats().Breaker)
				cancel()
				synctest.Wait()
			})
		})
	}
}
