package grpcmw_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/internal/wire"
	"github.com/headgate-go/headgate/outbound"
)

var depRead = grpcmw.WithEffect(outbound.Read)

func TestClientHedges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, policy := depInMemory(t, func(stream grpc.ServerStream) error {
			md, _ := metadata.FromIncomingContext(stream.Context())
			attempt := md.Get(wire.Attempt)[0]
			_ = stream.SendHeader(metadata.Pairs("attempt", attempt))
			stream.SetTrailer(metadata.Pairs("attempt", attempt))
			if attempt == "1" && md.Get("slow") != nil {
				return depHang(stream)
			}
			return stream.SendMsg(wrapperspb.String("from " + attempt))
		}).client(t, outbound.Config{Internal: true, Hedge: true})
		for range 30 {
			require.NoError(t, depUnary(t.Context(), conn, depCharge, depRead))
		}

		var header, trailer metadata.MD
		var from peer.Peer
		reply, start := new(wrapperspb.StringValue), time.Now()
		require.NoError(t, conn.Invoke(metadata.AppendToOutgoingContext(t.Context(), "slow", "1"), depCharge, wrapperspb.String(""), reply,
			depRead, grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&from)))
		assert.Equal(t, time.Millisecond, time.Since(start))
		assert.Equal(t, "from 2", reply.GetValue())
		assert.Equal(t, []string{"2", "2"}, append(header["attempt"], trailer["attempt"]...))
		assert.NotNil(t, from.Addr)
		assert.EqualValues(t, 1, policy.Stats().HedgesWon)
	})
}

// One replica behind round_robin is frozen. Each task makes its reads within a second.
func TestClientBesideAFrozenReplica(t *testing.T) {
	const rate, seconds = 90, 12
	succeeded := func(cfg *outbound.Config, up []resolver.Address, reads int) (perSecond float64) {
		synctest.Test(t, func(t *testing.T) {
			healthy := depAfter(5*time.Millisecond, depOK)
			replicas := map[string]*dependency{"a": depInMemory(t, healthy), "b": depInMemory(t, healthy), "c": depInMemory(t, depHang)}
			addresses := manual.NewBuilderWithScheme("replicas")
			addresses.InitialState(resolver.State{Addresses: append(up, resolver.Address{Addr: "c"})})
			options := []grpc.DialOption{
				grpc.WithResolvers(addresses), grpc.WithTransportCredentials(insecure.NewCredentials()),
				grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"round_robin":{}}]}`),
				grpc.WithContextDialer(func(ctx context.Context, name string) (net.Conn, error) { return replicas[name].dial(ctx, name) }),
			}
			if cfg != nil {
				cfg.Logger = slog.New(slog.DiscardHandler)
				policy, err := outbound.New(*cfg)
				require.NoError(t, err)
				options = append(options, grpcmw.DialOptions(policy)...)
			}
			conn, err := grpc.NewClient("replicas:///", options...)
			require.NoError(t, err)
			defer conn.Close()

			var tasks sync.WaitGroup
			var done atomic.Int64
			arrivals := rand.New(rand.NewPCG(1, 2))
			for range rate * seconds {
				time.Sleep(time.Duration(arrivals.ExpFloat64() * float64(time.Second) / rate))
				tasks.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), time.Second)
					defer cancel()
					for range reads {
						if depUnary(ctx, conn, depCharge, depRead) != nil {
							return
						}
					}
					done.Add(1)
				})
			}
			tasks.Wait()
			perSecond = float64(done.Load()) / seconds
		})
		return perSecond
	}
	for reads, up := range map[int][]resolver.Address{4: {{Addr: "a"}, {Addr: "b"}}, 1: {{Addr: "a"}}} {
		bare, guarded := succeeded(nil, up, reads), succeeded(&outbound.Config{Internal: true}, up, reads)
		t.Logf("%d replicas, %d reads: of %d tasks a second, %.1f succeed bare and %.1f with a policy", len(up)+1, reads, rate, bare, guarded)
		assert.Greater(t, guarded, bare)
	}
}
