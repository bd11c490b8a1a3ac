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
)

// Scenario is a load test. A command fills in its defaults, and [Scenario.Flags]
// reads the user's settings over them.
type Scenario struct {
	Name string
	// File is the path of the scenario file, if there is one.
	File string
	// Target is nil if the user named none.
	Target *url.URL
	// Plan has stages only from a file.
	Plan       engine.Plan
	Workers    int
	Rate       float64
	Duration   time.Duration
	Sweep      Sweep
	Day        Day
	Thresholds results.Thresholds
	// Secrets holds what the settings send that must not be stored.
	Secrets Secrets

	given      map[string]bool
	targetText string         // after the scheme, as it was written
	header     http.Header    // of every request
	request    engine.Request // as the flags describe it
	pathLines  []int          // where the file gives each request's path
	dir        string         // what relative paths start from
	tls        tls.Config
	cert, key  string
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
	// The rest is for the reference ledger. Nil arms are all of them.
	Arms, Stalls []string
	Work         time.Duration
	Checkout     bool
}

// FirstGiven returns the first of the flags or keys that the user set, or "".
func (s *Scenario) FirstGiven(names ...string) string {
	for _, name := range names {
		if s.given[name] {
			return name
		}
	}
	return ""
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
	s.Secrets.addQuery(text)
	if user := target.User; user != nil {
		password, _ := user.Password()
		s.Secrets.addBasic(user.Username(), password)
	}
	s.Target = target
	_, s.targetText, _ = strings.Cut(text, "://")
	_, err = engine.Sample(text)
	return err
}

// readFile reads a file that a setting names. A scenario file's paths start at its directory.
func (s *Scenario) readFile(name string) (string, error) {
	if name = strings.TrimSpace(name); !filepath.IsAbs(name) {
		name = filepath.Join(s.dir, name)
	}
	data, err := readLimited(name, maxBody)
	return string(data), err
}

func (s *Scenario) trust(name string) error {
	pem, err := s.readFile(name)
	if err != nil {
		return err
	}
	if s.tls.RootCAs = x509.NewCertPool(); !s.tls.RootCAs.AppendCertsFromPEM([]byte(pem)) {
		return fmt.Errorf("%s holds no PEM certificate", name)
	}
	return nil
}

// complete puts the settings together into the plan.
func (s *Scenario) complete() error {
	if s.FirstGiven("rate", "duration", "workers") != "" {
		s.Plan.Stages = nil
	}
	if s.Plan.Length() > engine.MaxDuration {
		return fmt.Errorf("the stages last more than %v together", engine.MaxDuration)
	}
	if s.given["retries"] && !s.given["callers"] {
		s.Plan.Callers = engine.Immediate
	}
	if s.Target == nil {
		return nil
	}
	if secure, ok := strings.CutPrefix(s.Target.Scheme, "grpc"); ok {
		if s.given["protocol"] && s.Plan.Protocol != engine.GRPC {
			return fmt.Errorf("the target's scheme is %s, but the protocol is %s", s.Target.Scheme, s.Plan.Protocol)
		}
		s.Target.Scheme, s.Plan.Protocol = "http"+secure, engine.GRPC
	}
	s.Plan.Target = s.Target.Scheme + "://" + s.targetText
	// A scenario file may serve targets with and without TLS.
	if s.File == "" && s.Target.Scheme == "http" && (s.given["cacert"] || s.given["cert"] || s.tls.InsecureSkipVerify) {
		return errors.New("-cacert, -cert and -insecure need a target with TLS: https:// or grpcs://")
	}
	if s.cert != "" || s.key != "" {
		// One file may hold both.
		pair, err := tls.X509KeyPair([]byte(s.cert), []byte(cmp.Or(s.key, s.cert)))
		if err != nil {
			return fmt.Errorf("cert and key: %w", err)
		}
		s.tls.Certificates = []tls.Certificate{pair}
	}
	s.Plan.TLS = &s.tls

	if len(s.Plan.Requests) == 0 {
		r := s.request
		if s.Plan.Protocol == engine.GRPC {
			if r.Path = strings.Trim(s.Target.Path, "/"); r.Path == "" {
				return errors.New("name the gRPC method in the target, as in grpc://localhost:8081/package.Service/Method")
			}
		}
		s.Plan.Requests = []engine.Request{r}
	}
	for i := range s.Plan.Requests {
		if err := s.completeRequest(&s.Plan.Requests[i]); err != nil && s.pathLines != nil {
			return fmt.Errorf("%s:%d: %w", s.File, s.pathLines[i], err)
		} else if err != nil {
			return err
		}
	}
	s.Secrets.addLabelled(s.Day.Start + "\n" + s.Day.Fault + "\n" + s.Day.Restore)
	return nil
}

func (s *Scenario) completeRequest(r *engine.Request) error {
	header := make(http.Header)
	body, err := engine.Sample(string(r.Body))
	if err != nil {
		return fmt.Errorf("body: %w", err)
	}
	if s.Plan.Protocol != engine.GRPC {
		if s.Secrets.addPath(r.Path); isJSON([]byte(body)) {
			header.Set("Content-Type", "application/json")
		}
	}
	maps.Copy(header, s.header)
	maps.Copy(header, r.Header)
	r.Header = header
	s.Secrets.addQuery(r.Path)
	s.Secrets.addLabelled(string(r.Body))
	for _, status := range r.ExpectStatus {
		if (status < http.StatusContinue) != (s.Plan.Protocol == engine.GRPC) {
			return errors.New("expect-status: give numbers such as 200 for HTTP, and names such as NOT_FOUND for gRPC")
		}
	}
	_, sampleErr := engine.Sample(r.Path)
	if _, err := r.Resolve(s.Plan.Protocol); cmp.Or(sampleErr, err) != nil {
		return fmt.Errorf("path: %w", cmp.Or(sampleErr, err))
	}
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
