// Package recipes shows Headgate under chi, gin, echo and connect-go, and behind
// nginx, HAProxy and grpc-go's balancer. Each file is one recipe, meant to be copied. They are a
// module of their own so that Headgate depends on none of these frameworks.
package recipes
