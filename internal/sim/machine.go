package sim

import "time"

// How the Go runtime behaves when it is busy.
const (
	timeSlice     = 10 * time.Millisecond
	forcedPoll    = 10 * time.Millisecond
	eventsPerPoll = 128
)

// machine is a process on some CPUs. Like the Go scheduler, it runs whatever is
// runnable before it looks at the network, preempts a goroutine after a time
// slice, and polls by force if nobody has for a while. It has one run queue.
type machine struct {
	*clock
	cpus, idle        int
	speed             Schedule // nil is full speed
	pauseAt, pauseEnd time.Duration

	runnable, inSockets []task
	lastPoll            time.Duration
	watching            bool // a forced poll is scheduled
	used                time.Duration
}

// task is a goroutine's next piece of computing, and what it does after that.
type task struct {
	cost time.Duration
	then func()
}

// run makes a goroutine runnable.
func (m *machine) run(cost time.Duration, then func()) {
	m.runnable = append(m.runnable, task{cost, then})
	m.schedule()
}

// receive makes a goroutine runnable at the next poll.
func (m *machine) receive(cost time.Duration, then func()) {
	m.inSockets = append(m.inSockets, task{cost, then})
	m.schedule()
}

func (m *machine) paused() bool { return m.now >= m.pauseAt && m.now < m.pauseEnd }

func (m *machine) poll() {
	n := min(len(m.inSockets), eventsPerPoll)
	m.runnable, m.inSockets, m.lastPoll = append(m.runnable, m.inSockets[:n]...), m.inSockets[n:], m.now
}

func (m *machine) schedule() {
	for m.idle > 0 && !m.paused() && len(m.runnable)+len(m.inSockets) > 0 {
		if len(m.runnable) == 0 {
			m.poll()
		}
		t := m.runnable[0]
		m.runnable = m.runnable[1:]
		m.idle--
		m.execute(t)
	}
	if len(m.inSockets) > 0 && !m.watching {
		m.watching = true
		m.at(max(m.lastPoll+forcedPoll, m.now+forcedPoll/2), func() {
			if m.watching = false; m.now-m.lastPoll >= forcedPoll && !m.paused() {
				m.poll()
			}
			m.schedule()
		})
	}
}

// execute gives a task a CPU for up to a time slice.
func (m *machine) execute(t task) {
	span := min(t.cost, timeSlice)
	if m.cpus == 0 {
		t.cost, span = 0, 0
	}
	m.used += span
	end := m.now + span
	if m.speed != nil {
		end = m.now + scale(span, 1/m.speed(m.now))
	}
	if m.now < m.pauseAt && end >= m.pauseAt {
		end += m.pauseEnd - m.pauseAt
	}
	m.at(end, func() {
		if t.cost -= span; t.cost > 0 {
			m.runnable = append(m.runnable, t)
		} else {
			t.then()
		}
		m.idle++
		m.schedule()
	})
}

// proceed goes on computing in the goroutine that has the CPU now. It takes in
// advance the CPU that the task now ending is about to give back.
func (m *machine) proceed(cost time.Duration, then func()) {
	if cost == 0 || m.cpus == 0 {
		then()
		return
	}
	m.idle--
	m.execute(task{cost, then})
}
