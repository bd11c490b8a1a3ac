package outbound

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// Label says why a value is a substitute, and how old it is.
type Label struct {
	Dependency string
	Reason     Reason
	// AsOf is when the value was last known to be true. It is zero for a default
	// or a placeholder, which never was.
	AsOf time.Time
}

// Age returns the time since AsOf, and false if the value has no age.
func (l Label) Age() (time.Duration, bool) {
	if l.AsOf.IsZero() {
		return 0, false
	}
	return max(time.Since(l.AsOf), 0), true
}

// String returns the label as it appears in a response header, with the age in
// whole seconds: "tax; reason=breaker_open; age=42".
func (l Label) String() string {
	text := l.Dependency + "; reason=" + l.Reason.String()
	if age, ok := l.Age(); ok {
		text += "; age=" + strconv.FormatInt(int64(age/time.Second), 10)
	}
	return text
}

// MarshalJSON writes "dependency", "reason" and, if known, "age_seconds".
func (l Label) MarshalJSON() ([]byte, error) {
	var seconds *int64
	if age, ok := l.Age(); ok {
		seconds = new(int64(age / time.Second))
	}
	return json.Marshal(struct {
		Dependency string `json:"dependency"`
		Reason     Reason `json:"reason"`
		Age        *int64 `json:"age_seconds,omitempty"`
	}{l.Dependency, l.Reason, seconds})
}

// Answer is a value that may be degraded. Every way to get at the value brings
// the label along: httpmw.Labelled and grpcmw.Labelled put it on the response,
// [Answer.Value] returns it, and JSON includes it.
type Answer[T any] struct {
	value T
	label *Label
}

// Value returns the value and its label, which is nil unless it is degraded.
func (a Answer[T]) Value() (T, *Label) { return a.value, a.label }

// MarshalJSON writes "value" and, for a degraded one, "degraded".
func (a Answer[T]) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		Value    T      `json:"value"`
		Degraded *Label `json:"degraded,omitempty"`
	}{a.value, a.label})
}

// Fallback takes the results of a call made under a policy and, if it failed,
// asks substitute for a value and the time when that was last known to be true
// (zero for a default).
//
// It returns err without asking when err is a definite answer or did not come
// from a policy, when the caller has left, and when the call was a write that
// may have run. If substitute fails too, the error matches both errors.
func Fallback[T any](value T, err error, substitute func() (T, time.Time, error)) (Answer[T], error) {
	if err == nil {
		return Answer[T]{value: value}, nil
	}
	failure, ok := errors.AsType[*Error](err)
	if !ok || failure.policy == nil || failure.Reason == ReasonCanceled || mayHaveWritten(err) {
		return Answer[T]{}, err
	}
	value, asOf, substituteErr := substitute()
	if substituteErr != nil {
		return Answer[T]{}, failure.withFailedSubstitute(substituteErr)
	}
	failure.policy.count(&failure.policy.counts.Degraded)
	return Answer[T]{value, &Label{Dependency: failure.policy.name, Reason: failure.Reason, AsOf: asOf}}, nil
}

// mayHaveWritten looks at every call whose error is in err, where [errors.As]
// would stop at the first.
func mayHaveWritten(err error) bool {
	switch err := err.(type) { //nolint:errorlint // this is the walk
	case *Error:
		return err.mayHaveRun && err.effect != Read
	case interface{ Unwrap() error }:
		return mayHaveWritten(err.Unwrap())
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(err.Unwrap(), mayHaveWritten)
	default:
		return false
	}
}

// withFailedSubstitute covers both calls: the substitute may be a second
// provider, whose own attempt may have run.
func (e *Error) withFailedSubstitute(err error) *Error {
	both := *e
	both.Err = errors.Join(e.Err, fmt.Errorf("fallback: %w", err))
	if mayHaveWritten(err) {
		both.mayHaveRun, both.effect = true, Write
	}
	return &both
}
