package status

import (
	"strings"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/priority"
)

// reportVersion rises when a field changes its meaning or goes away.
const reportVersion = 1

// report is the JSON form of the page.
type report struct {
	Version    int            `json:"version"`
	Service    string         `json:"service"`
	Host       string         `json:"host"`
	Summary    string         `json:"summary"`
	Findings   []string       `json:"findings"`
	Trouble    bool           `json:"trouble"`
	Mode       admission.Mode `json:"mode"`
	Overloaded bool           `json:"overloaded"`
	Pacing     bool           `json:"pacing"`
	Draining   bool           `json:"draining"`
	gauges
	Admitted       map[priority.Level]uint64            `json:"admitted"`
	Finished       map[string]map[priority.Level]uint64 `json:"finished"`
	Refusals       []refusals                           `json:"refusals"`
	Retries        uint64                               `json:"retries"`
	IgnoredHeaders uint64                               `json:"ignored_headers"`
	WindowSeconds  float64                              `json:"window_s"`
	Routes         []route                              `json:"routes"`
	Dependencies   []dependency                         `json:"dependencies"`
	History        []sample                             `json:"history"`
}

// gauges is the state at one moment.
type gauges struct {
	Load     float64 `json:"load"`
	InFlight int     `json:"in_flight"`
	Queued   int     `json:"queued"`
	Streams  int     `json:"streams"`
	CPU      cpu     `json:"cpu"`
	Memory   memory  `json:"memory"`
	Groups   []group `json:"groups"`
}

type cpu struct {
	Use             float64 `json:"use"`
	Threshold       float64 `json:"threshold"`
	ShedShare       float64 `json:"shed_share"`
	Allowance       float64 `json:"allowance"`
	Source          string  `json:"source"`
	AllowanceSource string  `json:"allowance_source"`
	Error           string  `json:"error,omitempty"`
}

type memory struct {
	Live            int64  `json:"live_bytes"`
	Requests        int64  `json:"request_bytes"`
	Allowance       int64  `json:"allowance_bytes"`
	AllowanceSource string `json:"allowance_source"`
	Short           bool   `json:"short"`
	Error           string `json:"error,omitempty"`
}

type group struct {
	Name      string  `json:"name"`
	Limit     int     `json:"limit"`
	InFlight  int     `json:"in_flight"`
	Queued    int     `json:"queued"`
	LIFO      bool    `json:"lifo"`
	LatencyMS float64 `json:"latency_ms"`
	State     string  `json:"state"`
	Why       string  `json:"why,omitempty"` // left out of the history
}

// refusals counts one reason since the controller was created.
type refusals struct {
	Reason      string                    `json:"reason"`
	Meaning     string                    `json:"meaning"`
	Refused     map[priority.Level]uint64 `json:"refused"`
	WouldRefuse map[priority.Level]uint64 `json:"would_refuse"`
}

func newReport(s *admission.Stats, w *window, findings []finding) report {
	r := report{
		Version:        reportVersion,
		Mode:           s.Mode,
		Overloaded:     s.Overloaded,
		Pacing:         s.Pacing,
		Draining:       s.Draining,
		gauges:         newGauges(s),
		Admitted:       byPriority(func(i int) uint64 { return s.Admitted[i] }),
		Retries:        s.Retries,
		IgnoredHeaders: s.IgnoredHeaders,
		Finished:       map[string]map[priority.Level]uint64{},
		WindowSeconds:  w.seconds,
		Routes:         routeRows(w),
		Dependencies:   dependencyRows(w),
	}
	for _, f := range findings {
		r.Findings, r.Trouble = append(r.Findings, f.text), r.Trouble || f.trouble
		if f.detail != "" {
			r.Findings = append(r.Findings, f.detail)
		}
	}
	r.Summary = strings.Join(r.Findings, " ")
	for i, g := range s.Groups {
		r.Groups[i].Why = g.Why
	}
	for outcome := range admission.Outcome(admission.OutcomeCount) {
		r.Finished[outcome.String()] = byPriority(func(i int) uint64 { return s.Finished[i][outcome] })
	}
	for reason := range admission.Reason(admission.ReasonCount) {
		r.Refusals = append(r.Refusals, refusals{
			Reason:      reason.String(),
			Meaning:     meanings[reason],
			Refused:     byPriority(func(i int) uint64 { return s.Refused[i][reason] }),
			WouldRefuse: byPriority(func(i int) uint64 { return s.WouldRefuse[i][reason] }),
		})
	}
	return r
}

func byPriority(count func(index int) uint64) map[priority.Level]uint64 {
	counts := make(map[priority.Level]uint64, priority.Count)
	for i, level := range priority.Levels() {
		counts[level] = count(i)
	}
	return counts
}

func newGauges(s *admission.Stats) gauges {
	g := gauges{Load: s.Load, InFlight: s.InFlight, Queued: s.Queued, Streams: s.Streams, CPU: cpu{
		Use:             s.CPU.Use,
		Threshold:       s.CPUThreshold,
		ShedShare:       s.CPUShedShare,
		Allowance:       s.CPU.Allowance,
		Source:          s.CPU.Source,
		AllowanceSource: s.CPU.AllowanceSource,
	}}
	if s.CPU.Err != nil {
		g.CPU.Error = s.CPU.Err.Error()
	}
	g.Memory = memory{s.Memory.Live, s.RequestMemory, s.Memory.Allowance, s.Memory.AllowanceSource, s.MemoryShort, ""}
	if s.Memory.Err != nil {
		g.Memory.Error = s.Memory.Err.Error()
	}
	for _, each := range s.Groups {
		g.Groups = append(g.Groups, group{each.Name, each.Limit, each.InFlight, each.Queued, each.LIFO, milliseconds(each.Latency), each.State, ""})
	}
	return g
}
