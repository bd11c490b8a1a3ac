// Package ctxkey holds a context key that package priority shares with the
// middleware, whose contexts answer it themselves to save an allocation.
package ctxkey

// Cohort is the key of a value with the method Cohort() priority.Cohort.
type Cohort struct{}
