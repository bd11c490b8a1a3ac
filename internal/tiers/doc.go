// Package tiers has only tests. They run systems of several services, each behind
// the real middleware, in virtual time.
package tiers
