// Package outboundbench compares an outbound policy with failsafe-go: the cost of
// a successful call, and what hedging gains and adds in load.
//
//	cd loadtest/peers
//	go test -run '^$' -bench . -cpu 1,2 ./outboundbench
//	go test -v -run Hedges ./outboundbench
package outboundbench
