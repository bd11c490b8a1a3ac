// Package tiers has only tests. They run systems of several services, each behind
// the real middleware, in virtual time. The race detector would make the long ones
// take minutes, so they are left out of race builds.
package tiers
