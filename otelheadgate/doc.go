// Package otelheadgate connects Headgate to OpenTelemetry. It exports the same
// metrics as package metrics, and adds attributes to the spans that otelhttp and
// otelgrpc make. It starts no span, and uses only the OpenTelemetry API.
//
// On a server, call [New] and set [Telemetry.OnDecision] in the middleware's
// config. On a caller, set [OnCall] in the policy's config, and for gRPC also
// use [ClientHandler].
//
// It is a module of its own, so that other users of Headgate do not depend on
// OpenTelemetry. Everything here is safe for concurrent use.
package otelheadgate
