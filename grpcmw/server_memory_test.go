package grpcmw_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/grpcmw"
)

func TestAWaitingMessageCountsAsMemory(t *testing.T) {
	const size = 1 << 20
	ctrl, err := admission.New(admission.Config{MaxConcurrency: 1, MemoryAllowance: 64 << 30})
	require.NoError(t, err)
	defer ctrl.Close()
	permit, err := ctrl.Acquire(t.Context(), admission.Request{})
	require.NoError(t, err)
	var calls sync.WaitGroup
	defer calls.Wait()
	defer permit.Release(admission.Succeeded)

	intercept, message := grpcmw.UnaryServerInterceptor(ctrl, grpcmw.Config{}), wrapperspb.Bytes(make([]byte, size))
	calls.Go(func() {
		_, _ = intercept(t.Context(), message, &grpc.UnaryServerInfo{FullMethod: "/test.Files/Put"},
			func(context.Context, any) (any, error) { return nil, nil })
	})
	require.Eventually(t, func() bool { return ctrl.Stats().Queued == 1 }, time.Minute, time.Millisecond)
	require.Greater(t, ctrl.Stats().RequestMemory, int64(size))
}
