// Package status serves a page that shows how a service and its dependencies are
// doing, and what its admission controller does about it.
//
// The first sentence names the worst trouble. Below it are the busiest routes,
// the dependencies, the limits, and charts of the last five minutes. The page
// loads nothing from anywhere else and can change nothing. It has no
// authentication, so mount it on an admin port, at any path.
//
// The same address with ?format=json, or with "Accept: application/json",
// gives the data as JSON; docs/metrics.md lists the fields.
//
// A [Page] is safe for concurrent use.
package status

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/outbound"
)

const (
	sampleEvery = time.Second
	keepSamples = 300
)

// controller is the part of [admission.Controller] that a page reads.
type controller interface {
	Stats() admission.Stats
	Config() admission.Config
}

// Page is the [http.Handler] of the status page. Create it with [New].
type Page struct {
	// Name is the service's name on the page. It starts as $OTEL_SERVICE_NAME, or
	// else the program's name. Change it only before the page is served.
	Name string

	host     string
	ctrl     controller
	policies []*outbound.Policy
	stop     func()
	stopped  chan struct{}

	mu        sync.Mutex
	history   []sample    // oldest first
	snapshots []*snapshot // those that span the window, oldest first; never empty
}

// New returns the page for a controller and the policies of the service's
// dependencies. It samples them once a second until Close is called. A nil
// policy, as for a dependency that is not configured, is left out.
func New(ctrl *admission.Controller, dependencies ...*outbound.Policy) *Page {
	return newPage(ctrl, dependencies...)
}

func newPage(ctrl controller, dependencies ...*outbound.Policy) *Page {
	stop := make(chan struct{})
	p := &Page{
		Name:     cmp.Or(os.Getenv("OTEL_SERVICE_NAME"), filepath.Base(os.Args[0])),
		ctrl:     ctrl,
		policies: slices.DeleteFunc(slices.Clone(dependencies), func(p *outbound.Policy) bool { return p == nil }),
		stop:     sync.OnceFunc(func() { close(stop) }),
		stopped:  make(chan struct{}),
	}
	p.host, _ = os.Hostname() // the page does without it
	p.snapshots = []*snapshot{p.snapshot()}
	go p.sampleUntil(stop)
	return p
}

// Close ends the sampling. The page can still be served, but its charts stand
// still. The error is always nil.
func (p *Page) Close() error {
	p.stop()
	<-p.stopped
	return nil
}

func (p *Page) sampleUntil(stop <-chan struct{}) {
	defer close(p.stopped)
	// A ticker would fire twice in a row after a pause, and a rate over so
	// short a span is noise.
	for {
		select {
		case <-stop:
			return
		case <-time.After(sampleEvery):
			p.record(p.snapshot())
		}
	}
}

func (p *Page) snapshot() *snapshot {
	s := &snapshot{at: time.Now(), Stats: p.ctrl.Stats()}
	for _, policy := range p.policies {
		s.dependencies = append(s.dependencies, dependencySnapshot{policy.Name(), policy.Stats()})
	}
	return s
}

func (p *Page) record(now *snapshot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.snapshots[len(p.snapshots)-1]
	now.normal = before.normal.updated(now.Routes)
	p.history = appendBounded(p.history, newSample(before, now), keepSamples)
	p.snapshots = appendBounded(p.snapshots, now, windowSamples)
}

// appendBounded drops the oldest item when there are already limit of them.
func appendBounded[T any](items []T, item T, limit int) []T {
	if len(items) == limit {
		items = slices.Delete(items, 0, 1)
	}
	return append(items, item)
}

// report returns the present state, with the newest n samples.
func (p *Page) report(n int) report {
	p.mu.Lock()
	var newest sample
	if len(p.history) > 0 {
		newest = p.history[len(p.history)-1]
	}
	history := append([]sample{}, p.history[max(0, len(p.history)-n):]...)
	before, normal := p.snapshots[0], p.snapshots[len(p.snapshots)-1].normal
	p.mu.Unlock()

	now := p.snapshot()
	w := newWindow(before, now, normal)
	r := newReport(&now.Stats, &w, diagnose(&now.Stats, p.ctrl.Config().MaxConcurrency, newest, &w))
	r.Service, r.Host, r.History = p.Name, p.host, history
	return r
}

// ServeHTTP answers GET and HEAD at whatever path it is given.
func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the status page is read-only", http.StatusMethodNotAllowed)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	format := strings.ToLower(strings.TrimSpace(r.FormValue("format")))
	switch {
	case format == "json", format == "" && strings.HasPrefix(r.Header.Get("Accept"), "application/json"):
		p.serveJSON(w, r)
	case format == "html", format == "":
		serveHTML(w)
	default:
		http.Error(w, fmt.Sprintf("unknown format %.40q: want html or json", format), http.StatusBadRequest)
	}
}

func (p *Page) serveJSON(w http.ResponseWriter, r *http.Request) {
	n := keepSamples
	if text := strings.TrimSpace(r.FormValue("last")); text != "" {
		var err error
		if n, err = strconv.Atoi(text); err != nil || n < 0 {
			http.Error(w, fmt.Sprintf("last is %.40q: want a number of samples, 0 or more", text), http.StatusBadRequest)
			return
		}
	}
	body, err := json.Marshal(p.report(n))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(append(body, '\n')) // a reader that left is no fault of ours
}
