package sim

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/shed"
)

// What net/http and the kernel spend of the CPU, as measured on sockets.
const (
	readCost   = 20 * time.Microsecond
	answerCost = 15 * time.Microsecond
	// hangUpCost is that of a closed connection and of the one that replaces it.
	hangUpCost = 10 * time.Microsecond
	tickCost   = 5 * time.Microsecond
)

// process is the server. It drives the engine as package admission does.
type process struct {
	machine
	scenario     *Scenario
	backend      backend
	engine       *engine.Engine
	group        *engine.Group
	random       *rand.Rand
	batches      map[batchKey]*batch
	locks, ticks int

	sleeps int // numbers the supervisor's sleeps; it is odd during one
}

func newProcess(s *Scenario, c *clock) *process {
	srv := &process{
		machine:  machine{clock: c, speed: s.Speed, cpus: s.CPUs, idle: max(s.CPUs, 1), pauseAt: s.PauseAt, pauseEnd: s.PauseAt + s.PauseFor},
		scenario: s,
		batches:  map[batchKey]*batch{},
		backend:  backend{Backend: s.Backend, clock: c, random: rand.New(rand.NewPCG(s.Seed, 1<<33))},
		random:   rand.New(rand.NewPCG(s.Seed, 1<<32)),
	}
	srv.backend.deliver = func(answer func()) { answer() }
	if s.Remote {
		srv.backend.deliver = func(answer func()) { srv.receive(0, answer) }
	}
	srv.engine = engine.New(srv, s.Seed)
	srv.group = srv.engine.AddGroup("")
	c.at(srv.pauseEnd, srv.schedule)
	for range s.Hogs {
		srv.run(s.Duration, func() {})
	}
	if s.Bare {
		return srv
	}
	srv.engine.Configure(c.time(), engine.Settings{Mode: s.Mode})
	if s.EnforceAt > 0 {
		c.at(s.EnforceAt, func() { srv.engine.Configure(c.time(), engine.Settings{}) })
	}
	srv.run(0, srv.tick)
	if s.CPUs > 0 {
		srv.measureCPU(0, 0)
	}
	return srv
}

// measureCPU averages CPU use over about a second.
func (s *process) measureCPU(use float64, before time.Duration) {
	const every = 100 * time.Millisecond
	use += (float64(s.used-before)/float64(every)/float64(s.cpus) - use) / 10
	s.engine.SetPressure(engine.Pressure{CPUs: s.cpus, CPUUse: use, CPUShare: shed.Share(use, 0.8)})
	used := s.used
	s.after(every, func() { s.measureCPU(use, used) })
}

func (s *process) tick() {
	s.locks, s.ticks = s.locks+1, s.ticks+1
	poll := s.engine.Tick(s.time())
	if poll && s.cpus == 0 && !s.engine.Pacing() { // the same as below, and quicker to play
		s.engine.Polled(s.time(), false)
		poll = s.engine.Tick(s.time())
	}
	if poll {
		s.receive(tickCost, func() {
			s.engine.Polled(s.time(), false)
			s.tick()
		})
		return
	}
	s.sleeps++
	sleep := s.sleeps
	s.at(s.engine.NextTick().Sub(epoch), func() {
		if s.sleeps == sleep {
			s.Hurry()
		}
	})
}

// Hurry implements [engine.Driver].
func (s *process) Hurry() {
	if s.sleeps%2 == 1 {
		s.sleeps++
		s.run(tickCost, s.tick)
	}
}

// Log implements [engine.Driver].
func (s *process) Log(_ slog.Level, message string, attrs ...slog.Attr) {
	if s.scenario.Trace != nil {
		s.scenario.Trace(fmt.Sprint(s.now.Round(time.Millisecond/10), " ", message, " ", attrs))
	}
}

// call is an attempt inside the server.
type call struct {
	order
	server  *process
	request *engine.Request // nil unless it is tracked
	batch   *batch          // that it leads
	answer  func(Fate)
	gone    bool
	left    chan struct{} // tells the engine that it is gone
	onLeave func()        // what its handler does when the caller leaves
}

func (s *process) accept(o order, answer func(Fate)) *call {
	c := &call{order: o, server: s, answer: answer}
	s.receive(readCost, c.arrive)
	return c
}

func (c *call) hangUp() {
	s := c.server
	s.receive(hangUpCost, func() {
		if c.gone = true; c.request != nil {
			close(c.left)
		}
		if c.request != nil && c.request.Phase() == engine.Waiting {
			s.locks++
			s.engine.Cancel(s.time(), c.request, engine.Canceled)
		} else if c.onLeave != nil {
			c.onLeave()
		}
	})
}

func (c *call) arrive() {
	s := c.server
	if c.class.Weight = s.group.Stride(); s.engine.Strained(s.group) {
		c.class.Weight = 1
	}
	if s.scenario.Bare || s.random.IntN(c.class.Weight) > 0 {
		c.handle()
		return
	}
	c.track()
}

func (c *call) track() {
	s := c.server
	if c.gone {
		c.class.Dead = engine.Canceled
	}
	if c.class.Weight == 1 && c.joinBatch() {
		return
	}
	if c.left = make(chan struct{}); c.gone {
		close(c.left)
	}
	c.request = &engine.Request{Owner: c, Left: c.left}
	if !c.flow.Untold {
		c.request.Due = s.time().Add(c.flow.Timeout) // a timeout is relative, so the wait in the socket is not in it
	}
	s.locks++
	if s.engine.Arrive(s.time(), s.group, c.request, c.class) != engine.Waiting {
		c.decided()
	}
}

// Wake implements [engine.Owner].
func (c *call) Wake() {
	s := c.server
	s.run(0, func() {
		if c.gone {
			s.engine.Cancel(s.time(), c.request, engine.Canceled)
		}
		c.decided()
	})
}

func (c *call) decided() {
	c.batch.decide(c.request.Reason)
	c.act(c.request.Reason)
}

func (c *call) act(reason engine.Reason) {
	if reason == engine.None {
		c.handle()
	} else {
		c.server.proceed(answerCost, func() { c.answer(Refused) })
	}
}

func (c *call) handle() {
	s := c.server
	c.awaitClient(c.flow.Upload, func() { s.proceed(c.flow.computeFirst(), c.depend) })
}

func (c *call) awaitClient(wait time.Duration, then func()) {
	s := c.server
	if wait == 0 {
		then()
		return
	}
	c.move(engine.Pausing)
	s.after(wait, func() {
		s.receive(0, func() {
			c.move(engine.Running)
			then()
		})
	})
}

func (c *call) move(to engine.Phase) {
	if s := c.server; c.request != nil {
		s.engine.Move(s.time(), c.request, to)
	}
}

// depend is the part of the handler that waits for something.
func (c *call) depend() {
	s := c.server
	resume := func(fate Fate) { s.run(0, func() { c.awaitClient(c.flow.Download, func() { c.finish(fate) }) }) }
	switch hangs := c.flow.Hanging != nil && c.luck < c.flow.Hanging(s.now); {
	case hangs && !c.gone:
		c.onLeave = func() { resume(TimedOut) }
	case c.flow.Calls != nil && !c.gone:
		inner := order{flow: c.flow.Calls, work: c.work, class: engine.Class{Route: c.flow.Calls.Route}}
		c.onLeave = s.accept(inner, resume).hangUp
	case hangs, c.flow.Calls != nil, c.work == 0:
		c.finish(Served)
	case c.flow.Aside:
		s.after(c.work, func() { resume(Served) })
	default:
		j := &job{work: c.work, done: func() { resume(Served) }}
		if c.flow.Stream && c.request != nil {
			j.began = func() { s.run(0, func() { s.engine.Respond(s.time(), c.request) }) }
		}
		c.onLeave = func() { s.backend.abandon(j) }
		if s.backend.submit(j); c.gone {
			c.onLeave()
		}
	}
}

func (c *call) finish(fate Fate) {
	s := c.server
	c.onLeave = nil
	s.proceed(c.flow.Compute-c.flow.computeFirst(), func() {
		if c.request != nil {
			outcome := engine.Succeeded
			if c.gone || (!c.request.Due.IsZero() && !s.time().Before(c.request.Due)) {
				outcome = engine.Abandoned
			} else if fate != Served {
				outcome = engine.Failed
			}
			s.locks++
			s.engine.Finish(s.time(), c.request, outcome)
		}
		s.proceed(answerCost, func() { c.answer(fate) })
	})
}
