package admission

import (
	"cmp"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/internal/netpoll"
	"github.com/headgate-go/headgate/shed"
)

// Controller admits, queues and refuses the requests of one process. Create it
// with [New]. All its methods are safe for concurrent use.
type Controller struct {
	// These are read without the lock, and written with it.
	root     *group
	named    atomic.Pointer[map[string]*group] // replaced, never changed
	mode     atomic.Uint32
	strained atomic.Bool
	pacing   atomic.Bool
	cpuSheds atomic.Bool

	woken          atomic.Int32 // waiters that have their answer, and have yet to run
	ignoredHeaders atomic.Uint64
	draining       atomic.Bool
	stopping       chan struct{}
	stopOnce       sync.Once
	closeOnce      sync.Once

	parker   *netpoll.Parker
	wake     chan struct{} // tells the supervisor to look again
	caughtUp chan struct{} // tells it that woken has fallen to zero
	stopped  sync.WaitGroup
	cpu      cpuReader
	memory   memoryReader
	log      logQueue

	// mu is never held while user code runs. Only the log queue's lock is taken under it.
	mu         lock
	engine     *engine.Engine
	config     Config
	groups     []*group
	pressure   engine.Pressure
	closed     bool
	supervised bool // the supervisor is running
}

// New returns a controller, or an error that names each nonsensical field. It
// runs one goroutine while there is traffic and none while there is not.
// Close it when it is no longer needed.
func New(config Config) (*Controller, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	parker, err := netpoll.NewParker()
	if err != nil {
		return nil, fmt.Errorf("admission: %w", err)
	}
	c := &Controller{
		config:   config,
		parker:   parker,
		memory:   memoryReader{meter: shed.NewMemoryMeter()},
		stopping: make(chan struct{}),
		wake:     make(chan struct{}, 1),
		caughtUp: make(chan struct{}, 1),
	}
	c.engine = engine.New(driver{c}, rand.Uint64())
	c.named.Store(&map[string]*group{})
	c.root = c.addGroupLocked("")
	c.applyLocked()
	c.findMemoryAllowance()
	return c, nil
}

// Config returns the settings as they were last given.
func (c *Controller) Config() Config {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.config
}

// Update replaces the settings while requests run. An invalid config is an
// error and changes nothing. A lower ceiling interrupts nobody; a smaller queue
// refuses its lowest waiters; leaving Enforce admits all of them.
func (c *Controller) Update(config Config) error {
	if err := config.validate(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.config = config
	c.applyLocked()
	driver{c}.Log(slog.LevelInfo, "admission: settings changed",
		slog.Int("max_concurrency", config.MaxConcurrency),
		slog.Int("max_queue", config.MaxQueue), slog.Duration("max_wait", config.MaxWait),
		slog.Float64("cpu_threshold", c.cpuThresholdLocked()), slog.Int64("memory_allowance", config.MemoryAllowance))
	return nil
}

// applyLocked brings the engine and the fast path in line with the settings.
func (c *Controller) applyLocked() {
	c.mode.Store(uint32(c.config.Mode))
	c.pressLocked()
	c.publishLocked() // the ceiling needs the count of fast requests
	c.engine.Configure(time.Now(), engine.Settings{
		Mode: engine.Mode(c.config.Mode), MaxConcurrency: c.config.MaxConcurrency,
		MaxQueue: c.config.MaxQueue, MaxWait: c.config.MaxWait,
	})
	c.publishLocked()
}

func (c *Controller) cpuThresholdLocked() float64 {
	return cmp.Or(c.config.CPUThreshold, defaultCPUThreshold)
}

// Mode returns the mode in force. It is cheap enough to call for each request.
func (c *Controller) Mode() Mode { return Mode(c.mode.Load()) }

// Strained reports whether requests may have to wait or be refused now. A
// transport uses it to skip costly checks, such as dating a request from its
// socket, on a healthy server. It is cheap enough to call for each request.
func (c *Controller) Strained() bool { return c.strained.Load() }

// CountIgnoredHeader adds one to [Stats.IgnoredHeaders].
func (c *Controller) CountIgnoredHeader() { c.ignoredHeaders.Add(1) }

// RefuseAll makes the controller refuse every new request for the given reason,
// in any mode, until undo is called. It is meant for tests of the code around
// a controller.
func (c *Controller) RefuseAll(reason Reason) (undo func()) {
	force := func(reason engine.Reason) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.engine.RefuseAll(reason)
		c.publishLocked()
	}
	force(engine.Reason(min(reason, ReasonCount-1) + 1))
	return func() { force(engine.None) }
}
