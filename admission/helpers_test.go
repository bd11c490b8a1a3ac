package admission

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/priority"
)

const ms = time.Millisecond

func newController(t testing.TB, config Config) *Controller {
	t.Helper()
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	c, err := New(config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

// inBubble runs a test on virtual time, with a controller of its own.
func inBubble(t *testing.T, config Config, test func(t *testing.T, c *Controller)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newController(t, config)) })
}

func mustAcquire(t testing.TB, c *Controller, r Request) Permit {
	t.Helper()
	p, err := c.Acquire(context.Background(), r)
	require.NoError(t, err)
	return p
}

// answer is the end of a call that runs beside the test.
type answer struct {
	permit Permit
	err    error
}

// enqueue starts a call, and returns once it has its answer or waits for it.
func enqueue(ctx context.Context, call func(context.Context, Request) (Permit, error), r Request) chan answer {
	done := make(chan answer, 1)
	go func() {
		p, err := call(ctx, r)
		done <- answer{p, err}
	}()
	synctest.Wait()
	return done
}

func requireRefused(t testing.TB, want Reason, err error) {
	t.Helper()
	require.ErrorIs(t, err, ErrRefused)
	refusal, _ := errors.AsType[*Refusal](err)
	require.Equal(t, want.String(), refusal.Reason.String())
}

// requireSettled checks that nothing is held and that each of the requests has
// been counted once.
func requireSettled(t testing.TB, c *Controller, requests int) {
	t.Helper()
	s := c.Stats()
	require.Equal(t, [3]int{}, [3]int{s.InFlight, s.Queued, s.Streams}, "in flight, queued, streams")
	var admitted, finished, refused uint64
	for level := range priority.Count {
		admitted += s.Admitted[level]
		for _, n := range s.Finished[level] {
			finished += n
		}
		for _, n := range s.Refused[level] {
			refused += n
		}
	}
	require.Equal(t, admitted, finished)
	require.EqualValues(t, requests, admitted+refused)
}

// service is a pool of workers behind a controller, on virtual time.
type service struct {
	ctrl    *Controller
	workers chan struct{}
	work    time.Duration
	upload  time.Duration // spent paused, before the work
	calls   sync.WaitGroup

	mu           sync.Mutex
	sent, served map[string]int
}

func newService(c *Controller, workers int, work time.Duration) *service {
	return &service{ctrl: c, workers: make(chan struct{}, workers), work: work, sent: map[string]int{}, served: map[string]int{}}
}

// offer sends evenly spaced requests, each of which waits 250 ms, and counts
// them under a name. It returns at once.
func (s *service) offer(name string, perSecond int, span time.Duration, request func(i int) Request) {
	s.calls.Go(func() {
		for i := range int(span.Seconds() * float64(perSecond)) {
			s.calls.Go(func() { s.call(name, request(i)) })
			time.Sleep(time.Second / time.Duration(perSecond))
		}
	})
}

func (s *service) call(name string, r Request) {
	ctx, cancel := context.WithTimeout(context.Background(), 250*ms)
	defer cancel()
	permit, err := s.ctrl.Acquire(ctx, r)
	if err == nil {
		if s.upload > 0 {
			permit.Pause()
			time.Sleep(s.upload)
			permit.Resume()
		}
		s.workers <- struct{}{}
		time.Sleep(s.work)
		<-s.workers
		if err = ctx.Err(); err != nil {
			permit.Release(Abandoned)
		}
		permit.Release(Succeeded)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent[name]++
	if err == nil {
		s.served[name]++
	}
}

// success waits for all calls, and returns the share of the named ones served in time.
func (s *service) success(name string) float64 {
	s.calls.Wait()
	return float64(s.served[name]) / float64(s.sent[name])
}

func always(r Request) func(int) Request { return func(int) Request { return r } }

// logbook is a log sink that keeps the messages.
type logbook struct {
	delay time.Duration

	mu       sync.Mutex
	messages []string
}

func (*logbook) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (l *logbook) WithAttrs([]slog.Attr) slog.Handler             { return l }
func (l *logbook) WithGroup(string) slog.Handler                  { return l }

func (l *logbook) Handle(_ context.Context, r slog.Record) error {
	time.Sleep(l.delay)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.messages = append(l.messages, r.Message)
	return nil
}

func (l *logbook) lines() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.messages
}
