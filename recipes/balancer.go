package recipes

import (
	"time"

	"google.golang.org/grpc"
	_ "google.golang.org/grpc/balancer/weightedroundrobin" // registers the balancer
	"google.golang.org/grpc/keepalive"
)

// BalancedDialOptions returns the options for a client of several replicas that
// set grpcmw.Config.LoadReports and trust it. Each replica gets calls in
// proportion to its capacity, and a frozen one is dropped within 12 s.
func BalancedDialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		// By default the balancer ignores a replica's first 10 s of reports.
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"weighted_round_robin": {"blackoutPeriod": "2s"}}]}`),
		// A frozen replica sends no report, and would keep its weight for minutes.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 2 * time.Second}),
	}
}

// BalancedServerOption lets the replicas accept the pings of such a client.
func BalancedServerOption() grpc.ServerOption {
	return grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second})
}
