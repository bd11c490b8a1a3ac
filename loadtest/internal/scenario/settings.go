package scenario

import (
	"errors"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
)

// Group is a set of settings that a command takes as flags. Groups combine with |.
type Group int

// The groups.
const (
	Traffic Group = 1 << iota // the target and its callers
	Request                   // the one request of a test without a scenario file
	Rate
	Length     // the duration, and the workers of a closed loop
	Sweeping   // the key "sweep"
	GameDay    // the key "gameday"
	Ledger     // the game day on the reference ledger; flags only
	Fleet      // the game day on the reference deployment
	Thresholds // the key "thresholds"
	Recovery   // the thresholds that need a fault
)

type setting struct {
	group       Group
	name, usage string
	set         setter
	// shown is the default for help; a bool makes the flag a switch.
	shown any
}

// key returns the setting's name in a scenario file. Under "thresholds" the
// direction of a bound goes without saying.
func (s setting) key() string {
	if s.group&(Thresholds|Recovery) != 0 {
		return s.name[len("min-"):]
	}
	return s.name
}

func (s *Scenario) settings() []setting {
	p, d, t := &s.Plan, &s.Day, &s.Thresholds
	span, share := durationFrom(time.Millisecond), shareUpTo(1)
	return slices.Concat(s.requestSettings(&s.request), s.latencySettings(""), []setting{
		{Traffic, "target", "the `URL` to send to: http://, https://, grpc:// or grpcs://", s.setTarget, nil},
		{Traffic, "name", "`name` of the test in reports", into(&s.Name, trimmed), nil},
		{Traffic | Fleet, "protocol", "`name`: http, http2 or grpc", into(&p.Protocol, parseProtocol), p.Protocol},
		{Traffic, "pods", "`number` of callers, each with its own connections", into(&p.Pods, countUpTo(engine.MaxPods)), p.Pods},
		{Traffic, "callers", "`kind` of retries: none, immediate or outbound", into(&p.Callers, oneOf(engine.NoRetry, engine.Immediate, engine.Outbound)), p.Callers},
		{Traffic, "retries", "most retries of one request, a `number`; without -callers they are immediate", into(&p.Retries, countUpTo(100)), p.Retries},
		{Traffic, "timeout", "`time` that a caller waits for one attempt", into(&p.Timeout, span), p.Timeout},
		{Traffic, "hide-timeout", "do not send the timeout to the server", into(&p.HideTimeout, parseBool), false},
		{Traffic, "seed", "`number` that fixes the arrivals, the mix and the generated values", s.setSeed, nil},
		{Traffic, "arrivals", "`spacing` of the requests: even or poisson", s.setArrivals, map[bool]string{true: "even", false: "poisson"}[p.Even]},
		{Traffic, "max-workers", "`number` of requests in flight past which a run is invalid", into(&p.MaxWorkers, countUpTo(10_000_000)), p.MaxWorkers},
		{Traffic, "cacert", "PEM `file` of the authorities to trust, in place of the system's", s.trust, nil},
		{Traffic, "cert", "PEM `file` of a client certificate", into(&s.cert, s.readFile), nil},
		{Traffic, "key", "PEM `file` of the client certificate's key", into(&s.key, s.readFile), nil},
		{Traffic, "insecure", "do not verify the server's certificate", into(&s.tls.InsecureSkipVerify, parseBool), false},

		{Request, "header", "`\"Name: value\"` for every request; may be repeated", s.headerLine(), nil},
		{Request, "body", "request body (JSON for gRPC) as `text`, or @file", s.setBody, nil},

		{Rate, "rate", "requests to offer, as a `rate` such as 500/s", into(&s.Rate, positive(parseRate)), s.Rate},
		{Length, "duration", "`time` to run for", into(&s.Duration, span), s.Duration},
		{Length, "workers", "`number` of workers in a closed loop, each waiting for its answer", into(&s.Workers, countUpTo(50_000)), nil},

		{Sweeping, "rates", "`rates` to try, with commas between (default: from 0.25 to 3 times the capacity)", into(&s.Sweep.Rates, parseRates), nil},
		{Sweeping, "step", "`time` at each rate", into(&s.Sweep.Step, durationFrom(2*engine.BucketWidth)), s.Sweep.Step},

		{GameDay, "start", "shell `command` that runs your service; it is paused unless -fault is given", into(&d.Start, trimmed), nil},
		{GameDay, "fault", "shell `command` that injects the fault, which lasts while it runs", into(&d.Fault, trimmed), nil},
		{GameDay, "restore", "shell `command` that ends the fault; it runs -pause after -fault, and on Ctrl-C", into(&d.Restore, trimmed), nil},
		{GameDay, "load", "`share` of the measured capacity to offer, in place of a -rate", into(&d.Load, positive(shareUpTo(10))), d.Load},
		{GameDay, "calm", "`time` of load before the fault", into(&d.Calm, durationFrom(4*engine.BucketWidth)), d.Calm},
		{GameDay, "pause", "`time` that the fault lasts", into(&d.Pause, span), d.Pause},
		{GameDay, "watch", "`time` of load after the fault", into(&d.Watch, durationFrom(engine.RecoveryHold+2*engine.BucketWidth)), d.Watch},
		{GameDay, "restart", "also kill and restart the service in mid-storm", into(&d.Restart, parseBool), false},

		{Ledger, "arms", "ledger: `list` of nothing, drop, server, callers, both (default all)", into(&d.Arms, someOf("nothing", "drop", "server", "callers", "both")), nil},
		{Ledger, "stall", "ledger: `list` of database, redis, tax, or all, to stall in turn in place of the pause", into(&d.Stalls, someOf("database", "redis", "tax")), nil},
		{Ledger, "checkout", "ledger: call it through a checkout service, and triple the load in place of the pause", into(&d.Checkout, parseBool), false},
		{Ledger | Fleet, "work", "ledger: `time` of hashing added to every call, so that the generator can outrun it", into(&d.Work, durationIn(0, 100*time.Millisecond)), d.Work},

		{Recovery, "max-recovery", "threshold: `time` from the end of the fault to recovery", optional(&t.Recovery, durationFrom(0)), nil},
		{Recovery, "max-settling", "threshold: `time` until retries are back at their usual share", optional(&t.Settling, durationFrom(0)), nil},
		{Thresholds, "min-goodput", "threshold: successes, as a `rate` (450/s) or a share of the requests (90%)", s.setGoodput, nil},
		{Thresholds, "min-critical-success", "threshold: `share` of critical requests that succeed", optional(&t.CriticalSuccess, share), nil},
		{Thresholds, "max-retry-share", "threshold: `share` of attempts that are retries", optional(&t.RetryShare, share), nil},
	})
}

// requestSettings are both flags and keys of a request in a scenario file.
func (s *Scenario) requestSettings(r *engine.Request) []setting {
	return []setting{
		{Request, "method", "HTTP `method` (default GET, or POST with a body)", into(&r.Method, parseMethod), nil},
		{Request, "priority", "`level`: low, normal, high or critical", func(text string) error { return r.Priority.UnmarshalText([]byte(text)) }, "normal"},
		{Request, "idempotency-key", "send a fresh Idempotency-Key with each request", into(&r.Keyed, parseBool), false},
		{Request, "expect-status", "the `statuses` that are a success, with commas between: 200,404 or OK,NOT_FOUND", into(&r.ExpectStatus, listOf(parseStatus)), nil},
		{Request, "expect-text", "`text` that a successful answer must contain", func(text string) error { r.ExpectText = text; return nil }, nil},
	}
}

// latencySettings bound the latency of the named request, or of all if the name is "".
func (s *Scenario) latencySettings(request string) (settings []setting) {
	for _, p := range []float64{50, 90, 95, 99} {
		settings = append(settings, setting{Thresholds, fmt.Sprintf("max-p%g", p), fmt.Sprintf("threshold: `time` within which %g%% of the answers arrive", p), func(text string) error {
			limit, err := durationFrom(0)(text)
			s.Thresholds.Latency = append(s.Thresholds.Latency, results.LatencyLimit{Request: request, Percentile: p, Limit: limit})
			return err
		}, nil})
	}
	return settings
}

// Flags adds the settings of some groups to flags. After parsing, call read with
// the other arguments: none, a target, a scenario file, or both.
func (s *Scenario) Flags(flags *flag.FlagSet, groups Group) (read func(args []string) error) {
	// A flag is only noted at first, so that it can override the file. Its error
	// then comes from us: the flag package would repeat a header's secret.
	type use struct {
		setting
		text string
	}
	var uses []use
	eitherOr := s.Rate > 0
	for _, set := range s.settings() {
		if set.group&groups == 0 {
			continue
		}
		note := func(text string) error { uses = append(uses, use{set, text}); return nil }
		switch set.shown {
		case false:
			flags.BoolFunc(set.name, set.usage, note)
		case nil, 0.0:
			flags.Func(set.name, set.usage, note)
		default:
			flags.Func(set.name, fmt.Sprintf("%s (default %v)", set.usage, set.shown), note)
		}
	}
	return func(args []string) error {
		s.given, s.header = make(map[string]bool), make(http.Header)
		if err := s.readArgs(args); err != nil {
			return err
		}
		fromFlags := make(map[string]bool)
		for _, u := range uses {
			if u.group == Request && u.name != "header" && len(s.Plan.Requests) > 0 {
				return fmt.Errorf("-%s: the requests come from %s; set it there", u.name, s.File)
			}
			if err := u.set(u.text); err != nil {
				return fmt.Errorf("-%s: %w", u.name, err)
			}
			s.given[u.name], fromFlags[u.name] = true, true
		}
		// A flag also wins over a key that it stands in for. A command that has a
		// default rate offers either that or a closed loop.
		if fromFlags["load"] && !fromFlags["rate"] {
			s.Rate = 0
		}
		if eitherOr && s.given["workers"] && s.given["rate"] && fromFlags["workers"] == fromFlags["rate"] {
			return errors.New("workers send as fast as they are answered: give workers or a rate, not both")
		} else if eitherOr && fromFlags["rate"] {
			s.Workers = 0
		}
		return s.complete()
	}
}

func (s *Scenario) readArgs(args []string) error {
	var target string
	for _, arg := range args {
		slot := &target
		if !looksLikeTarget(arg) {
			if slot = &s.File; !looksLikeFile(arg) {
				// It is not repeated: it may be half of an unquoted header.
				return errors.New("an argument is neither a URL such as http://localhost:8080/path nor a file that exists; quote a value that has spaces, and give a switch no value")
			}
		}
		if *slot != "" {
			return errors.New("there are too many arguments: give one target, one scenario file, or both")
		}
		*slot = arg
	}
	if s.File != "" {
		if err := s.load(); err != nil {
			return err
		}
	}
	if target != "" {
		if err := s.setTarget(target); err != nil {
			return fmt.Errorf("the target: %w", err)
		}
	}
	return nil
}

func (s *Scenario) setArrivals(text string) error {
	spacing, err := oneOf("even", "poisson")(text)
	s.Plan.Even = spacing == "even"
	return err
}

func (s *Scenario) setSeed(text string) (err error) {
	if s.Plan.Seed, err = strconv.ParseUint(squeeze(text), 10, 64); err != nil || s.Plan.Seed == 0 {
		return fmt.Errorf("%q is not a whole number above 0", text)
	}
	return nil
}

func (s *Scenario) setBody(text string) (err error) {
	if name, ok := strings.CutPrefix(text, "@"); ok {
		text, err = s.readFile(name)
	}
	s.request.Body = []byte(text)
	return err
}

func (s *Scenario) setGoodput(text string) error {
	t := &s.Thresholds
	t.Goodput, t.Success = nil, nil
	if strings.Contains(text, "/") {
		return optional(&t.Goodput, parseRate)(text)
	}
	if optional(&t.Success, shareUpTo(1))(text) != nil {
		return fmt.Errorf("%q is neither a rate such as 450/s nor a share such as 90%%", text)
	}
	return nil
}

// headerLine returns the setter of -header. The first use of a name replaces
// what the scenario file gave it.
func (s *Scenario) headerLine() setter {
	fromFlags := make(http.Header)
	return func(line string) error {
		name, value, ok := strings.Cut(line, ":")
		if !ok {
			return errors.New(`write it as "Name: value"`)
		}
		name = http.CanonicalHeaderKey(strings.TrimSpace(name))
		err := s.addHeader(fromFlags, name, value)
		s.header[name] = fromFlags[name]
		return err
	}
}

func (s *Scenario) addHeader(header http.Header, name, value string) error {
	switch value = strings.TrimSpace(value); {
	case !httpguts.ValidHeaderFieldName(name):
		return errors.New("a header's name cannot be empty or hold spaces, accents or separators")
	case !httpguts.ValidHeaderFieldValue(value):
		return errors.New("a header's value cannot hold a line break or another control character")
	}
	s.Secrets.addHeader(name, value)
	header.Add(name, value)
	_, err := engine.Sample(value)
	return err
}
