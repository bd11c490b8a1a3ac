package grpcmw_test

import (
	"log/slog"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
)

const depNotUTF8 = "caf\xe9"

func TestClientBlamesWhoeverCannotEncode(t *testing.T) {
	for name, c := range map[string]struct {
		request, answer string
		breaker         outbound.BreakerState
		retries         uint64
	}{
		"request": {request: depNotUTF8, breaker: outbound.BreakerClosed},
		"answer":  {answer: depNotUTF8, breaker: outbound.BreakerOpen, retries: 3},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				conn, policy := depInMemory(t, func(stream grpc.ServerStream) error {
					return stream.SendMsg(wrapperspb.String(c.answer))
				}).client(t, outbound.Config{})
				for range 20 {
					assert.Error(t, conn.Invoke(t.Context(), depCharge, wrapperspb.String(c.request), new(wrapperspb.StringValue), grpcmw.WithEffect(outbound.Read)))
				}
				assert.Equal(t, c.breaker, policy.Stats().Breaker)
				assert.Equal(t, c.retries, policy.Stats().Retries)
			})
		})
	}
}

// The middleware answers so when its hint is longer than what is left of the attempt.
func TestClientRetriesARefusalWhoseHintOutlastsTheAttempt(t *testing.T) {
	depShapes(t, "", func(t *testing.T, call depCall) {
		synctest.Test(t, func(t *testing.T) {
			const hint = 2500 * time.Millisecond
			conn, _ := depInMemory(t, func(stream grpc.ServerStream) error {
				stream.SetTrailer(metadata.Pairs(wire.Pushback, "-1"))
				s, _ := status.New(codes.Unavailable, "shed").WithDetails(
					&errdetails.ErrorInfo{Domain: wire.RefusedDomain, Reason: "queue_timeout"}, &errdetails.RetryInfo{RetryDelay: durationpb.New(hint)})
				return s.Err()
			}, depOK).client(t, outbound.Config{Internal: true})
			start := time.Now()
			require.NoError(t, call(t.Context(), conn, depCharge))
			assert.GreaterOrEqual(t, time.Since(start), hint)
		})
	})
}

func TestClientDoesNotRetryAnUnknownCertificate(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	server.EnableHTTP2, server.Config.ErrorLog = true, slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	defer server.Close()
	policy, err := outbound.New(outbound.Config{AttemptTimeout: time.Minute})
	require.NoError(t, err)
	conn, err := grpc.NewClient(server.Listener.Addr().String(), append(grpcmw.DialOptions(policy), grpc.WithTransportCredentials(credentials.NewTLS(nil)))...)
	require.NoError(t, err)
	defer conn.Close()

	err = depUnary(t.Context(), conn, depCharge)
	assert.ErrorContains(t, err, "certificate")
	assert.ErrorIs(t, err, outbound.ErrNotSent)
	assert.EqualValues(t, 1, policy.Stats().Attempts)
}
