package main

import (
	"fmt"
	"math"
	"strconv"
)

// figure names something that a trial measures. The names are keys in saved results.
type figure string

const (
	goodput         figure = "goodput"
	critical        figure = "critical"
	p99             figure = "p99"
	settledCritical figure = "settled critical"
	settledP99      figure = "settled p99"
	slowdown        figure = "settled p99/unloaded"
	recovery        figure = "recovery"
	success         figure = "success"
	aboveLow        figure = "above low"
	refused         figure = "refused"
	busyAboveLow    figure = "above low at 0.85"
	busyP99         figure = "p99 at 0.85"
	calmSuccess     figure = "calm group"
	throughput      figure = "throughput"
	perRequest      figure = "time per request"
	cheapSuccess    figure = "cheap"
	settledSuccess  figure = "settled success"
	alive           figure = "alive"
	largeServed     figure = "large"
	newSuccess      figure = "new connections"
	survived        figure = "survived"
	holdsAt         figure = "holds at"
	fallsAt         figure = "falls behind at"
)

type figures map[figure]float64

// derive adds the figures that follow from others.
func (f figures) derive() {
	if f[throughput] > 0 {
		f[perRequest] = 1e6 / f[throughput]
	}
}

// never is the time of something that did not happen. JSON has no infinity.
const never = math.MaxFloat32

type unit struct {
	suffix        string
	decimals      int
	lowerIsBetter bool
	// Values tie when they differ by no more than the larger of these.
	tieAbsolute, tieRelative float64
}

var (
	percent      = unit{suffix: "%", decimals: 1, tieAbsolute: 1}
	finePercent  = unit{suffix: "%", decimals: 2, tieAbsolute: 0.1}
	milliseconds = unit{suffix: " ms", decimals: 1, lowerIsBetter: true, tieRelative: 0.1}
	perSecond    = unit{suffix: "/s", tieRelative: 0.03}
)

var units = map[figure]unit{
	goodput: percent, critical: finePercent, settledCritical: finePercent, success: finePercent,
	aboveLow: finePercent, busyAboveLow: finePercent, calmSuccess: finePercent,
	p99: milliseconds, settledP99: milliseconds, busyP99: milliseconds,
	throughput: perSecond, holdsAt: perSecond, fallsAt: perSecond,
	slowdown:     {suffix: "x", decimals: 2, lowerIsBetter: true, tieRelative: 0.1},
	recovery:     {suffix: " s", decimals: 1, lowerIsBetter: true, tieAbsolute: 0.1},
	cheapSuccess: finePercent, settledSuccess: finePercent, newSuccess: percent, alive: {suffix: "%"},
	largeServed: {suffix: "/s", decimals: 1, tieRelative: 0.1},
	perRequest:  {suffix: " µs", decimals: 1, lowerIsBetter: true, tieRelative: 0.03},
	refused:     {lowerIsBetter: true},
	survived:    {suffix: "x"},
}

func (f figure) number(v float64) string {
	if v >= never {
		return "none"
	}
	return strconv.FormatFloat(v, 'f', units[f].decimals, 64)
}

func (f figure) format(v float64) string {
	if v >= never {
		return f.number(v)
	}
	return f.number(v) + units[f].suffix
}

// advantage is positive if a is better than b.
func (f figure) advantage(a, b float64) float64 {
	if units[f].lowerIsBetter {
		return b - a
	}
	return a - b
}

func (f figure) ties(a, b float64) bool {
	return math.Abs(a-b) <= max(units[f].tieAbsolute, units[f].tieRelative*min(a, b))+1e-9
}

// target bounds a figure of Headgate's: from below if more is better, or else from above.
type target struct {
	figure figure
	bound  float64
	// With a reference, the bound is a factor on that guard's figure, plus slack.
	reference string
	slack     float64
	// theirs is the reference's figure, if it is not the same one.
	theirs figure
	// worst bounds every run, and not the median.
	worst bool
}

// bestPeer is a reference that stands for the library with the best first figure.
// In a target, it stands for the toughest of those that tie with that one.
const bestPeer = "best peer"

func fixed(f figure, bound float64) target { return target{figure: f, bound: bound} }

func always(f figure, bound float64) target { return target{figure: f, bound: bound, worst: true} }

func relative(f figure, factor float64, reference string) target {
	return target{figure: f, bound: factor, reference: reference}
}

func (t target) relation() string {
	if units[t.figure].lowerIsBetter {
		return "<="
	}
	return ">="
}

func (t target) String() string {
	name := string(t.figure)
	if t.worst {
		name = "worst " + name
	}
	if t.reference == "" {
		return fmt.Sprintf("%s %s %s", name, t.relation(), t.figure.format(t.bound))
	}
	text := fmt.Sprintf("%s %s %.3g x %s", name, t.relation(), t.bound, t.reference)
	if t.theirs != "" {
		text += " (" + string(t.theirs) + ")"
	}
	if t.slack != 0 {
		text += " + " + t.figure.format(t.slack)
	}
	return text
}
