package lazy

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/priority"
)

// Each story is told of the lazy context and of the standard one, with its first
// call to Done at each possible moment.
func TestLazyDeadlineMatchesWithDeadline(t *testing.T) {
	t.Run("whole", func(t *testing.T) { compareWithDeadline(t, func(due time.Time) *Context { return &Context{Due: due} }) })
	t.Run("answer", func(t *testing.T) {
		compareWithDeadline(t, func(due time.Time) *Context { return &Context{AnswerBy: due} })
	})
}

func compareWithDeadline(t *testing.T, as func(time.Time) *Context) {
	cause := errors.New("the caller left")
	for _, story := range []string{"tick tick", "tick leave tick", "tick end tick", "end tick tick", "tick tick end"} {
		steps := strings.Fields(story)
		for asksAt := range len(steps) + 1 {
			synctest.Test(t, func(t *testing.T) {
				parent, leave := context.WithCancelCause(priority.NewContext(t.Context(), priority.High))
				defer leave(nil)
				due := time.Now().Add(2 * time.Second)
				standard, cancel := context.WithDeadline(parent, due)
				defer cancel()
				lazy := as(due)
				lazy.Parent = parent
				defer lazy.Cancel()
				for i, step := range steps {
					if i == asksAt {
						lazy.Done()
					}
					switch step {
					case "tick":
						time.Sleep(time.Second)
					case "leave":
						leave(cause)
					case "end":
						cancel()
						lazy.Cancel()
					}
					synctest.Wait()
					assert.Equal(t, standard.Err(), lazy.Err(), story)
					assert.Equal(t, context.Cause(standard), context.Cause(lazy), story)
					assert.Equal(t, priority.High, priority.FromContext(lazy))
				}
				<-lazy.Done()
			})
		}
	}
}

func TestAnAnswerInTimeLiftsOnlyItsOwnDeadline(t *testing.T) {
	for answersAt, endsAt := range map[time.Duration]time.Duration{time.Second: time.Minute, 3 * time.Second: 2 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			lazy := &Context{Parent: t.Context(), AnswerBy: start.Add(2 * time.Second), Due: start.Add(time.Minute)}
			defer lazy.Cancel()
			child, cancel := context.WithCancel(priority.NewContext(lazy, priority.Low))
			defer cancel()
			defer time.AfterFunc(answersAt, lazy.BeginAnswer).Stop()

			<-child.Done()
			assert.Equal(t, endsAt, time.Since(start))
			assert.Equal(t, context.DeadlineExceeded, child.Err())
			time.Sleep(time.Hour)
			due, _ := child.Deadline()
			assert.Equal(t, time.Minute, due.Sub(start), "only what cannot be lifted is reported")
		})
	}
}

func TestChildrenOfALazyDeadlineNeedNoGoroutine(t *testing.T) {
	lazy := &Context{Parent: t.Context(), AnswerBy: time.Now().Add(time.Hour)}
	before := runtime.NumGoroutine()
	var children []context.Context
	for range 1000 {
		child, cancel := context.WithCancel(lazy)
		t.Cleanup(cancel)
		children = append(children, child)
	}
	assert.Less(t, runtime.NumGoroutine(), before+100)
	lazy.Cancel()
	for _, child := range children {
		require.ErrorIs(t, child.Err(), context.Canceled)
	}
}
