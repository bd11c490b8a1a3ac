package wire

import (
	"context"
	"time"
)

// AnswererKey is the context key of an [Answerer].
type AnswererKey struct{}

// Answerer is the context of a request whose timeout has the scope
// [UntilHeaders]. It ends at that timeout, which its Deadline does not report.
type Answerer interface {
	context.Context
	// AnswerDue returns when the answer must begin, or zero once it has.
	AnswerDue() time.Time
}

// AnswerDue returns when ctx ends unless the request being served has begun its
// answer by then, or zero.
//
// A value outlives [context.WithoutCancel], and work detached in that way must
// keep its own time. Only a shared Done channel shows that ctx is not detached.
func AnswerDue(ctx context.Context) time.Time {
	if a, ok := ctx.Value(AnswererKey{}).(Answerer); ok && ctx.Done() == a.Done() {
		return a.AnswerDue()
	}
	return time.Time{}
}

// DeadlineSourceKey is the context key of a [DeadlineSource].
type DeadlineSourceKey struct{}

// DeadlineSource is the request being served, which knows who set its deadlines.
type DeadlineSource interface {
	IsUntrustedDeadline(due time.Time) bool
}

// IsUntrustedDeadline reports whether due is a deadline that an untrusted caller
// gave the request being served, and not one that the program set itself.
func IsUntrustedDeadline(ctx context.Context, due time.Time) bool {
	source, ok := ctx.Value(DeadlineSourceKey{}).(DeadlineSource)
	return ok && source.IsUntrustedDeadline(due)
}
