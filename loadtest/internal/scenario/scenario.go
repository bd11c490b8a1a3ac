// Package scenario reads what a load test is to do, from flags and from a YAML
// file. A flag and the key of the same name are one setting, read by one
// function; the flag wins.
package scenario

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/loadtest/internal/secret"
)

// Scenario is a load test. A command fills in its defaults, and [Scenario.Flags]
// reads the user's settings over them.
type Scenario struct {
	Name string
	// File is the path of the scenario file, if there is one.
	File string
	// Plan has no target if the user named none, and stages only from a file.
	Plan       engine.Plan
	Rate       float64
	Duration   time.Duration
	Sweep      Sweep
	Day        Day
	Thresholds results.Thresholds
	// Secrets holds what the settings send that must not be stored.
	Secrets secret.Set

	given     map[string]bool
	target    *url.URL
	header    http.Header    // of every request
	request   engine.Request // as the flags describe it
	pathLines []int          // where the file gives each request's path
	dir       string         // what relative paths start from
	tls       tls.Config
	cert, key []byte
}

// Sweep holds the settings of a sweep.
type Sweep struct {
	// Rates are the steps; by default they follow from the capacity.
	Rates []float64
	Step  time.Duration
}

// Day holds the settings of a game day.
type Day struct {
	// Start, Fault and Restore are lines of shell.
	Start, Fault, Restore string
	// Load is the share of the capacity to offer, unless a rate is set.
	Load               float64
	Calm, Pause, Watch time.Duration
	Restart            bool
}

// Given reports whether the user set the flag or key of that name.
func (s *Scenario) Given(name string) bool { return s.given[name] }

// Address returns the host and port of the target.
func (s *Scenario) Address() string { return engine.HostPort(s.target) }

// NewFile returns an empty results file that describes the target and callers.
func (s *Scenario) NewFile(kind results.Kind, title string) *results.File {
	f := results.New(kind, cmp.Or(s.Name, title+" "+s.target.Host))
	f.Describe("Target", fmt.Sprintf("%s://%s, over %s", s.target.Scheme, s.target.Host, ProtocolName(s.Plan.Protocol)))
	f.Describe("Callers", fmt.Sprintf("%d pods that wait %v for an attempt and %s", s.Plan.Pods, s.Plan.Timeout, map[engine.Callers]string{
		engine.NoRetry:   "do not retry",
		engine.Immediate: fmt.Sprintf("retry at once, up to %d times", s.Plan.Retries),
		engine.Outbound:  "each use an outbound policy",
	}[s.Plan.Callers]))
	return f
}

// RunName returns the name for the scenario's run.
func (s *Scenario) RunName() string { return cmp.Or(s.Name, s.target.Host) }

// ProtocolName returns the usual spelling of a protocol.
func ProtocolName(p engine.Protocol) string {
	return map[engine.Protocol]string{engine.HTTP1: "HTTP/1.1", engine.HTTP2: "HTTP/2", engine.GRPC: "gRPC"}[p]
}

// setTarget keeps the text out of its errors, since it may hold a secret.
func (s *Scenario) setTarget(text string) error {
	if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
		text = "http://" + text
	}
	target, err := url.Parse(text)
	if err != nil || target.Hostname() == "" {
		return errors.New("it is not a URL such as http://localhost:8080/path")
	}
	if _, err := oneOf("http", "https", "grpc", "grpcs")(target.Scheme); err != nil {
		return fmt.Errorf("the scheme %w", err)
	}
	s.Secrets.AddQuery(text)
	if user := target.User; user != nil {
		password, _ := user.Password()
		s.Secrets.AddBasic(user.Username(), password)
	}
	s.target = target
	return nil
}

// path resolves a path of the scenario file against that file's directory.
func (s *Scenario) path(name string) string {
	if name = strings.TrimSpace(name); filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(s.dir, name)
}

func (s *Scenario) readFile(name string) ([]byte, error) { return readLimited(s.path(name), maxBody) }

func (s *Scenario) trust(name string) error {
	pem, err := s.readFile(name)
	if err != nil {
		return err
	}
	if s.tls.RootCAs = x509.NewCertPool(); !s.tls.RootCAs.AppendCertsFromPEM(pem) {
		return fmt.Errorf("%s holds no PEM certificate", name)
	}
	return nil
}

// complete puts the settings together into the plan.
func (s *Scenario) complete() error {
	if s.given["rate"] || s.given["duration"] {
		s.Plan.Stages = nil
	}
	if s.Plan.Length() > engine.MaxDuration {
		return fmt.Errorf("the stages last more than %v together", engine.MaxDuration)
	}
	if s.given["retries"] && !s.given["callers"] {
		s.Plan.Callers = engine.Immediate
	}
	if s.target == nil {
		return nil
	}
	if secure, ok := strings.CutPrefix(s.target.Scheme, "grpc"); ok {
		if s.given["protocol"] && s.Plan.Protocol != engine.GRPC {
			return fmt.Errorf("the target's scheme is %s, but the protocol is %s", s.target.Scheme, s.Plan.Protocol)
		}
		s.target.Scheme, s.Plan.Protocol = "http"+secure, engine.GRPC
	}
	s.Plan.Target = s.target.String()
	// A scenario file may serve targets with and without TLS.
	if s.File == "" && s.target.Scheme == "http" && (s.given["cacert"] || s.given["cert"] || s.tls.InsecureSkipVerify) {
		return errors.New("-cacert, -cert and -insecure need a target with TLS: https:// or grpcs://")
	}
	if s.cert != nil || s.key != nil {
		if s.key == nil {
			s.key = s.cert // one file may hold both
		}
		pair, err := tls.X509KeyPair(s.cert, s.key)
		if err != nil {
			return fmt.Errorf("cert and key: %w", err)
		}
		s.tls.Certificates = []tls.Certificate{pair}
	}
	s.Plan.TLS = &s.tls

	if len(s.Plan.Requests) == 0 {
		r := s.request
		if s.Plan.Protocol == engine.GRPC {
			if r.Path = strings.Trim(s.target.Path, "/"); r.Path == "" {
				return errors.New("name the gRPC method in the target, as in grpc://localhost:8081/package.Service/Method")
			}
		}
		s.Plan.Requests = []engine.Request{r}
	}
	for i := range s.Plan.Requests {
		r := &s.Plan.Requests[i]
		header := make(http.Header)
		if s.Plan.Protocol != engine.GRPC && isJSON(r.Body) {
			header.Set("Content-Type", "application/json")
		}
		maps.Copy(header, s.header)
		maps.Copy(header, r.Header)
		r.Header = header
		if s.Plan.Protocol != engine.GRPC {
			s.Secrets.AddPath(r.Path)
		}
		s.Secrets.AddQuery(r.Path)
		s.Secrets.AddLabelled(string(r.Body))
		if _, err := r.Resolve(s.Plan.Protocol); err != nil {
			if s.pathLines != nil {
				err = fmt.Errorf("%s:%d: path: %w", s.File, s.pathLines[i], err)
			}
			return err
		}
	}
	s.Secrets.AddLabelled(s.Day.Start + "\n" + s.Day.Fault + "\n" + s.Day.Restore)
	return nil
}

// hostAndPort matches a target that needs no scheme to be recognized.
var hostAndPort = regexp.MustCompile(`^[^/\s]+:\d+([/?]|$)`)

// looksLikeTarget is strict, so that a stray word or a mistyped file name is
// never looked up as a host and sent load.
func looksLikeTarget(arg string) bool {
	return strings.Contains(arg, "://") || hostAndPort.MatchString(strings.TrimSpace(arg))
}

func looksLikeFile(arg string) bool {
	info, err := os.Stat(arg)
	extension := strings.ToLower(filepath.Ext(arg))
	return extension == ".yaml" || extension == ".yml" || err == nil && !info.IsDir()
}
