package recipes

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/balancer/weightedroundrobin"
	"google.golang.org/grpc/keepalive"

	"github.com/headgate-go/headgate/grpcmw"
)

func init() { balancer.Register(grpcmw.SkipFrozen(balancer.Get(weightedroundrobin.Name))) }

// BalancedDialOptions returns the options for a client of several replicas that
// set grpcmw.Config.LoadReports and trust it. Each replica gets calls in
// proportion to its capacity, and a frozen one is skipped.
func BalancedDialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		// By default the balancer ignores a replica's first 10 s of reports.
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"skip_frozen_weighted_round_robin": {"blackoutPeriod": "2s"}}]}`),
		// Pings close a dead connection within 12 s, which ends its streams too.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 2 * time.Second}),
	}
}

// BalancedServerOption lets the replicas accept the pings of such a client.
func BalancedServerOption() grpc.ServerOption {
	return grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second})
}
