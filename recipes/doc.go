// Package recipes shows Headgate under chi, gin, echo and connect-go, behind nginx,
// HAProxy and grpc-go's balancer, and in a reverse proxy. Each file is one recipe,
// meant to be copied; the folder service has a whole program. They are a module of
// their own so that Headgate depends on none of these frameworks.
package recipes
