package outbound

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"time"
)

const (
	defaultName           = "dependency"
	defaultAttemptTimeout = 2 * time.Second
	defaultCallTimeout    = 5 * time.Second
	defaultMaxAttempts    = 4
	defaultMaxConcurrency = 1000
)

// Config describes one dependency. The zero Config is the recommended one for a
// third party.
type Config struct {
	// Name identifies the dependency in error details, logs, metrics and degraded
	// labels: up to 64 letters, digits and "_.:/-". The default is "dependency".
	Name string

	// Internal marks one of your own services. It is told the time left, the
	// priority, the cohort and the attempt number. It is believed when it says that
	// it refused a call without running it, or that it is refusing some cohorts.
	Internal bool

	// AttemptTimeout is the most that one attempt may take to answer. By default
	// it comes from the caller's deadline, and is 2 s when there is none.
	AttemptTimeout time.Duration

	// CallTimeout is the most that all attempts and the waits between them may
	// take. By default it comes from the caller's deadline; when there is none
	// it is 5 s, or twice AttemptTimeout if that is longer.
	CallTimeout time.Duration

	// MaxAttempts counts the first attempt, its hedge and its retries. The
	// default is 4; 1 turns retries and hedges off.
	MaxAttempts int

	// MaxConcurrency is the size of the bulkhead: a call beyond this many in
	// flight fails at once. A call is in flight until its response body or stream
	// ends. The default is 1000.
	MaxConcurrency int

	// Hedge sends a second attempt at a read or an idempotent call when the first
	// is unusually slow, and takes whichever answers first. Hedges are paid from
	// the retry budget. The function given to [Do] may then run twice at once.
	Hedge bool

	// NoBreaker leaves out the circuit breaker, the throttle and the cut-off, as
	// suits a dependency for which there is no fallback.
	NoBreaker bool

	// Observe sends every call once, with no timeout but the caller's, and counts
	// in [Stats.WouldFail] the calls that the policy would have ended.
	Observe bool

	// OnCall is called as each call ends, with the caller's context. It must not
	// block. Use it to annotate a span.
	OnCall func(context.Context, CallReport)

	// Logger is told when the breaker opens and closes, and when the settings
	// change. The default is [slog.Default].
	Logger *slog.Logger
}

// A name is written into headers and metadata as it is.
var validName = regexp.MustCompile(`^[\w.:/-]{0,64}$`)

func invalidField(field string, value any, want string) error {
	return fmt.Errorf("outbound: Config.%s is %v: want %s", field, value, want)
}

func (c Config) validate() error {
	switch {
	case !validName.MatchString(c.Name):
		return invalidField("Name", fmt.Sprintf("%q", c.Name), `up to 64 letters, digits and "_.:/-"`)
	case c.AttemptTimeout < 0:
		return invalidField("AttemptTimeout", c.AttemptTimeout, "zero or more")
	case c.CallTimeout < 0:
		return invalidField("CallTimeout", c.CallTimeout, "zero or more")
	case c.CallTimeout > 0 && c.AttemptTimeout > c.CallTimeout:
		return invalidField("AttemptTimeout", c.AttemptTimeout, "at most CallTimeout, "+c.CallTimeout.String())
	case c.MaxAttempts < 0:
		return invalidField("MaxAttempts", c.MaxAttempts, "zero or more")
	case c.Hedge && c.MaxAttempts == 1:
		return invalidField("MaxAttempts", c.MaxAttempts, "2 or more with Hedge")
	case c.MaxConcurrency < 0:
		return invalidField("MaxConcurrency", c.MaxConcurrency, "zero or more")
	}
	return nil
}

// settings is a valid Config and what follows from it. It is never changed, so a
// call keeps the settings with which it began.
type settings struct {
	Config
	maxAttempts, maxConcurrency int
	timeouts                    timeouts
}

func newSettings(cfg Config) (*settings, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	return &settings{
		Config:         cfg,
		maxAttempts:    cmp.Or(cfg.MaxAttempts, defaultMaxAttempts),
		maxConcurrency: cmp.Or(cfg.MaxConcurrency, defaultMaxConcurrency),
		timeouts:       newTimeouts(cfg),
	}, nil
}

func (s *settings) logger() *slog.Logger { return cmp.Or(s.Logger, slog.Default()) }
