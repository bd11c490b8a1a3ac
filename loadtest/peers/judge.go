package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
)

// table is the outcome of one scenario over one protocol.
type table struct {
	scenario *scenario
	Row      string          `json:"row"`
	Title    string          `json:"title"`
	Protocol engine.Protocol `json:"protocol"`
	Lines    []line          `json:"guards"`
	Verdicts []verdict       `json:"verdicts,omitempty"`
	// Rivals says where another guard wins or ties.
	Rivals []string `json:"rivals,omitempty"`
	Notes  []string `json:"notes,omitempty"`
}

// line sums up the trials of one guard.
type line struct {
	Guard   string            `json:"guard"`
	Runs    int               `json:"runs"`
	Figures map[figure]spread `json:"figures"`
}

type spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

type verdict struct {
	Target string `json:"target"`
	State  state  `json:"state"`
	Detail string `json:"detail"`
}

type state string

const (
	met      state = "met"
	missed   state = "MISSED"
	unjudged state = "unjudged"
)

// tabulate sums up the records of the given scenarios.
func tabulate(chosen []*scenario, records []record) []table {
	tables := []table{}
	for _, s := range chosen {
		for _, protocol := range allProtocols {
			t := table{scenario: s, Row: s.row, Title: s.title, Protocol: protocol}
			for _, guard := range allGuardNames {
				t.addLine(guard, records)
			}
			if len(t.Lines)+len(t.Notes) == 0 {
				continue
			}
			for _, goal := range s.targets {
				t.Verdicts = append(t.Verdicts, t.judge(goal))
			}
			t.findRivals()
			tables = append(tables, t)
		}
	}
	return tables
}

func (t *table) addLine(guard string, records []record) {
	l := line{Guard: guard, Figures: make(map[figure]spread)}
	values := make(map[figure][]float64)
	for _, r := range records {
		if r.Scenario != t.scenario.id() || r.Protocol != t.Protocol || r.Guard != guard {
			continue
		}
		if note := guard + ": " + r.Note; r.Note != "" && !slices.Contains(t.Notes, note) {
			t.Notes = append(t.Notes, note)
		}
		for f, v := range r.Figures {
			values[f] = append(values[f], v)
			l.Runs = max(l.Runs, len(values[f]))
		}
	}
	for f, v := range values {
		slices.Sort(v)
		median := (v[(len(v)-1)/2] + v[len(v)/2]) / 2
		if v[len(v)/2] >= never {
			median = never
		}
		l.Figures[f] = spread{Median: median, Min: v[0], Max: v[len(v)-1]}
	}
	if l.Runs > 0 {
		t.Lines = append(t.Lines, l)
	}
}

// find returns the line of a guard, or of the best peer.
func (t *table) find(guard string) (found line, ok bool) {
	first := t.scenario.figures[0]
	for _, l := range t.Lines {
		if l.Guard == guard || guard == bestPeer && l.isPeer() && (!ok || first.advantage(l.Figures[first].Median, found.Figures[first].Median) > 0) {
			found, ok = l, true
		}
	}
	return found, ok
}

func (l line) isPeer() bool { return peers[l.Guard] != nil && l.Guard != semaphore }

// toughest returns, of the peers that tie with the best one, the one that is
// hardest to beat in f. Which of them comes out best is chance.
func (t *table) toughest(best line, f figure) line {
	first, found := t.scenario.figures[0], best
	for _, l := range t.Lines {
		theirs, measured := l.Figures[f]
		ties := l.isPeer() && first.ties(l.Figures[first].Median, best.Figures[first].Median)
		if ties && measured && f.advantage(theirs.Median, found.Figures[f].Median) > 0 {
			found = l
		}
	}
	return found
}

func (t *table) judge(goal target) verdict {
	v := verdict{Target: goal.String(), State: unjudged}
	ours, ok := t.find(headgate)
	runs, measured := ours.Figures[goal.figure]
	if !ok || !measured {
		v.Detail = "no run of headgate"
		return v
	}
	own := runs.Median
	if goal.worst {
		own = runs.Min
		if goal.figure.advantage(runs.Min, runs.Max) > 0 {
			own = runs.Max
		}
	}
	v.Detail = goal.figure.format(own)
	if own >= never {
		v.State = missed
		return v
	}
	bound := goal.bound
	if goal.reference != "" {
		reference, ok := t.find(goal.reference)
		if !ok {
			v.Detail += ", no run of " + goal.reference
			return v
		}
		f := cmp.Or(goal.theirs, goal.figure)
		if goal.reference == bestPeer {
			reference = t.toughest(reference, f)
		}
		theirs := reference.Figures[f].Median
		v.Detail += fmt.Sprintf(", %s %s", reference.Guard, goal.figure.format(theirs))
		bound = theirs*goal.bound + goal.slack
	}
	v.State = missed
	if goal.figure.advantage(own, bound) >= -1e-9 {
		v.State = met
	}
	return v
}

// findRivals lists where other guards win or tie. Beyond the first figure it
// looks only at those that come near in that one, since the latency of a guard
// that answers almost nothing is no merit.
func (t *table) findRivals() {
	ours, ok := t.find(headgate)
	if !ok {
		return
	}
	first := t.scenario.figures[0]
	for _, f := range t.scenario.figures {
		var wins, ties []string
		for _, l := range t.Lines {
			own, theirs := ours.Figures[f].Median, l.Figures[f].Median
			near := first.advantage(l.Figures[first].Median, ours.Figures[first].Median) >= -0.1*ours.Figures[first].Median
			switch {
			case l.Guard == headgate, f != first && !near:
			case f.ties(own, theirs):
				ties = append(ties, l.Guard)
			case f.advantage(theirs, own) > 0:
				wins = append(wins, l.Guard)
			}
		}
		if wins != nil {
			t.Rivals = append(t.Rivals, fmt.Sprintf("ahead on %s: %s", f, list(wins)))
		}
		if ties != nil {
			t.Rivals = append(t.Rivals, fmt.Sprintf("level on %s: %s", f, list(ties)))
		}
	}
}

// state is the worst of the table's verdicts.
func (t *table) state() state {
	worst := met
	if len(t.Verdicts) == 0 {
		worst = unjudged
	}
	for _, v := range t.Verdicts {
		if v.State != met && worst != missed {
			worst = v.State
		}
	}
	return worst
}
