package wire

// DecisionKey is the context key of the *atomic.Pointer[decision.Record] in which
// the middleware leaves its decision.
type DecisionKey struct{}
