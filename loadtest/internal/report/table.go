// Package report turns results into text, JSON, one HTML file or a picture.
//
// Text and HTML show the same tables. The runs of all the files given stand
// side by side, except for sweeps, whose curves share a chart.
package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/priority"
)

// column is a run with the sums that its figures come from.
type column struct {
	*results.Run
	sum                engine.Summary
	goodput            float64
	requests, attempts engine.Tally
}

func newColumn(f *results.File, r *results.Run) column {
	c := column{Run: r}
	if f.Kind == results.Sweep {
		// A queue that drains after the step must not count as goodput.
		c.sum = c.Steady()
		c.goodput = c.sum.Throughput()
	} else {
		c.sum = c.Total()
		c.goodput = c.sum.Goodput()
	}
	c.requests, c.attempts = c.sum.Requests.Sum(), c.sum.Attempts.Sum()
	return c
}

// sent returns the rate that the generator achieved.
func (c column) sent() float64 {
	return c.sum.Offered() * (1 - float64(c.requests.Count(engine.Unsent))/float64(max(1, c.requests.Total())))
}

// arrange returns the runs that stand side by side, and the sweeps.
func arrange(files []*results.File) (columns []column, sweeps []*results.File) {
	for _, f := range files {
		if f.Kind == results.Sweep {
			sweeps = append(sweeps, f)
			continue
		}
		for _, r := range f.Runs {
			columns = append(columns, newColumn(f, r))
		}
	}
	return columns, sweeps
}

func retried(columns []column) bool {
	return slices.ContainsFunc(columns, func(c column) bool { return c.sum.Retries > 0 })
}

type table struct {
	Head []string
	Rows []row
}

// A row without cells is the heading of the nested rows after it.
type row struct {
	Label  string
	Cells  []string
	Nested bool
}

const blank = "-"

// comparison builds a table with a column for each run.
type comparison struct {
	table
	columns []column
	heading string // written before the next row that has something to show
	nested  bool
}

func (t *comparison) section(heading string) { t.heading, t.nested = heading, heading != "" }

func (t *comparison) add(label string, cell func(column) string) {
	cells, empty := make([]string, len(t.columns)), true
	for i, c := range t.columns {
		cells[i] = cmp.Or(cell(c), blank)
		empty = empty && cells[i] == blank
	}
	if empty {
		return
	}
	if t.heading != "" {
		t.Rows, t.heading = append(t.Rows, row{Label: t.heading}), ""
	}
	t.Rows = append(t.Rows, row{label, cells, t.nested})
}

// keys returns, in order, the keys that any column has.
func keys[K cmp.Ordered, V any](columns []column, of func(column) map[K]V) []K {
	var all []K
	for _, c := range columns {
		all = slices.AppendSeq(all, maps.Keys(of(c)))
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// compare returns the table of the runs. The short one leaves out the detail
// that a game day's reader does not need at first.
func compare(columns []column, short bool) table {
	t := &comparison{columns: columns}
	for _, c := range columns {
		t.Head = append(t.Head, c.Name)
	}
	t.delays("Time to recover", (*results.Run).Recovery)
	if retried(columns) {
		t.delays("Retries back to usual", (*results.Run).Settling)
	}
	t.section("")
	t.add("Requests", func(c column) string { return count(c.requests.Total()) })
	t.add("Offered", func(c column) string { return rate(c.sum.Offered()) })
	if !short {
		t.add("Sent", func(c column) string { return rate(c.sent()) })
	}
	t.add("Goodput", func(c column) string { return rate(c.goodput) })
	t.successes()
	t.latencies(short)
	t.section("")
	t.add("Attempts for each request", func(c column) string { return fmt.Sprintf("%.2f", c.sum.AttemptsPerRequest()) })
	t.nested = true
	t.add("without starting balances", func(c column) string {
		return when(c.StartingRetries > 0, fmt.Sprintf("%.2f", c.EarnedAttempts()))
	})
	t.add("share of retries", func(c column) string { return when(c.sum.Retries > 0, results.Percent(c.sum.RetryShare())) })
	t.outcomes(short)
	if !short && slices.ContainsFunc(columns, func(c column) bool { return len(c.ByName) > 1 }) {
		t.requests()
	}
	t.audit()
	return t.table
}

func (t *comparison) delays(label string, measure func(*results.Run, int) results.Delay) {
	var faults []string
	for _, c := range t.columns {
		for _, f := range c.Faults {
			if !slices.Contains(faults, f.Name) {
				faults = append(faults, f.Name)
			}
		}
	}
	t.section(when(len(faults) > 1, label))
	for _, name := range faults {
		t.add(cmp.Or(when(len(faults) > 1, name), label), func(c column) string {
			if i := slices.IndexFunc(c.Faults, func(f results.Fault) bool { return f.Name == name }); i >= 0 {
				return measure(c.Run, i).String()
			}
			return ""
		})
	}
}

func (t *comparison) successes() {
	t.add("Succeeded", func(c column) string { return success(c.requests) })
	t.nested = true
	if levels := keys(t.columns, func(c column) map[priority.Level]engine.Tally { return c.sum.Requests }); len(levels) > 1 {
		for _, level := range slices.Backward(levels) {
			t.add(level.String(), func(c column) string { return success(c.sum.Requests[level]) })
		}
	}
	surge := func(label string, cell func(engine.Summary) string) {
		t.add(label, func(c column) string {
			if len(c.Faults) == 0 || c.Faults[0].Name != results.Surge {
				return ""
			}
			return cell(c.Window(c.Faults[0].Start, c.Faults[0].End))
		})
	}
	t.section("During the surge")
	surge("tasks completed", func(s engine.Summary) string { return rate(s.Throughput()) })
	surge("share of those offered", func(s engine.Summary) string { return success(s.Requests.Sum()) })
}

// requests adds a section for each name in the mix.
func (t *comparison) requests() {
	for _, name := range keys(t.columns, func(c column) map[string]engine.Tally { return c.ByName }) {
		t.list("Request: "+name, func(c column) map[engine.Outcome]int64 { return c.ByName[name] })
		t.add("succeeded", func(c column) string { return success(c.ByName[name]) })
		for _, p := range []float64{50, 95, 99} {
			t.add(fmt.Sprintf("p%g of successes", p), func(c column) string { return percentile(c.LatencyByName[name], p) })
		}
	}
}

func (t *comparison) latencies(short bool) {
	at := func(label string, p float64, of func(column) engine.Histogram) {
		t.add(label, func(c column) string { return percentile(of(c), p) })
	}
	successes := func(c column) engine.Histogram { return c.sum.SuccessLatency }
	if short {
		t.section("")
		at("p99 of successes", 99, successes)
		return
	}
	t.section("Latency of successes")
	at("min", 0, successes)
	t.add("mean", func(c column) string { return when(len(successes(c)) > 0, results.Duration(successes(c).Mean())) })
	for _, p := range []float64{50, 90, 95, 99} {
		at(fmt.Sprintf("p%g", p), p, successes)
	}
	at("max", 100, successes)
	t.section("")
	at("p99 of refusals", 99, func(c column) engine.Histogram { return c.sum.RefusalLatency })
	at("p99 of failures", 99, func(c column) engine.Histogram { return c.sum.FailureLatency })
	at("p99 of the generator's lag", 99, func(c column) engine.Histogram { return c.Lag })
}

func (t *comparison) list(heading string, of func(column) map[engine.Outcome]int64) {
	t.section(heading)
	for _, outcome := range keys(t.columns, of) {
		t.add(strings.Replace(string(outcome), ":", ": ", 1), func(c column) string { return nonZero(of(c)[outcome]) })
	}
}

func (t *comparison) outcomes(short bool) {
	if short {
		t.add("requests withheld by outbound", func(c column) string { return nonZero(c.requests.Count(engine.Withheld)) })
	} else {
		t.list("Requests by outcome", func(c column) map[engine.Outcome]int64 { return c.requests })
	}
	if short || retried(t.columns) {
		t.list("Attempts by outcome", func(c column) map[engine.Outcome]int64 { return c.attempts })
	}
	t.section("Refusals that the server counted")
	for _, reason := range keys(t.columns, func(c column) map[string]int64 { return c.ServerRefusals }) {
		t.add(reason, func(c column) string { return nonZero(c.ServerRefusals[reason]) })
	}
}

func (t *comparison) audit() {
	t.section("Audit of the books")
	add := func(label string, cell func(results.Audit) string) {
		t.add(label, func(c column) string {
			if c.Audit == nil {
				return ""
			}
			return cell(*c.Audit)
		})
	}
	add("approvals that callers saw", func(a results.Audit) string { return strconv.Itoa(a.Approved) })
	add("lost/doubled/unexplained", func(a results.Audit) string { return fmt.Sprintf("%d/%d/%d", a.Lost, a.Doubled, a.Unexplained) })
	add("booked, caller had left", func(a results.Audit) string { return strconv.Itoa(a.Unheard) })
	add("debits equal credits", func(a results.Audit) string { return cmp.Or(when(len(a.Faults) > 0, "NO"), "yes") })
}

// steps returns the table of a sweep: a row for each step, and under it one for
// each name in the mix.
func steps(f *results.File) table {
	t := table{Head: []string{"offered", "goodput", "succeeded", "refused", "timed out", "other", "p50", "p99"}}
	cells := func(offered, goodput float64, tally engine.Tally, latency engine.Histogram) []string {
		ok, refused, timedOut := tally.Count(engine.OK), tally.Count(engine.Refused), tally.Count(engine.TimedOut)
		cells := []string{rate(offered), rate(goodput)}
		for _, n := range []int64{ok, refused, timedOut, tally.Total() - ok - refused - timedOut} {
			cells = append(cells, results.Percent(float64(n)/float64(max(1, tally.Total()))))
		}
		return append(cells, percentile(latency, 50), percentile(latency, 99))
	}
	for _, r := range f.Runs {
		c := newColumn(f, r)
		label := c.Name + when(len(c.Invalid) > 0, " (invalid)") + when(c.Interrupted, " (interrupted)")
		t.Rows = append(t.Rows, row{label, cells(c.sum.Offered(), c.goodput, c.requests, c.sum.SuccessLatency), false})
		var all int64
		for _, tally := range r.ByName {
			all += tally.Total()
		}
		for _, name := range r.RequestNames() {
			tally, latency := r.Request(name)
			offered := c.sum.Offered() * float64(tally.Total()) / float64(max(1, all))
			t.Rows = append(t.Rows, row{name, cells(offered, offered*tally.SuccessRatio(), tally, latency), true})
		}
	}
	return t
}

// errorLine is one distinct error of one run.
type errorLine struct {
	Run, Text string
	Count     int64
}

// findings is what a report says after its figures.
type findings struct {
	Errors []errorLine
	Checks []results.Check
	// Problems say why runs are invalid.
	Problems []string
	Verdict  results.Verdict
	// Conclusion is empty if nothing was checked or compared.
	Conclusion string
}

func findingsOf(files []*results.File) findings {
	all := findings{Verdict: results.Overall(files...)}
	for _, f := range files {
		all.Checks = append(all.Checks, f.Checks...)
		for _, r := range f.Runs {
			for _, text := range slices.Sorted(maps.Keys(r.Errors)) {
				all.Errors = append(all.Errors, errorLine{r.Name, Printable(text), r.Errors[text]})
			}
			for _, p := range r.Invalid {
				all.Problems = append(all.Problems, r.Name+": "+p.String())
			}
		}
	}
	slices.SortStableFunc(all.Errors, func(a, b errorLine) int { return cmp.Compare(b.Count, a.Count) })
	failed := slices.DeleteFunc(slices.Clone(all.Checks), func(c results.Check) bool { return c.Passed })
	all.Conclusion = strings.TrimSpace(map[results.Verdict]string{
		results.Interrupted: "Interrupted: these are the figures up to then.",
		results.Invalid:     "Invalid: the test itself failed, so its figures do not judge the service.",
		results.Missed:      fmt.Sprintf("Missed: %d of %d checks failed.", len(failed), len(all.Checks)),
		results.Passed:      when(len(all.Checks) > 0, fmt.Sprintf("Passed: %d of %[1]d checks held.", len(all.Checks))),
	}[all.Verdict] + " " + files[len(files)-1].Comparison)
	return all
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func count(n int64) string { return strconv.FormatInt(n, 10) }

func nonZero(n int64) string { return when(n > 0, count(n)) }

func success(t engine.Tally) string { return when(t.Total() > 0, results.Percent(t.SuccessRatio())) }

func rate(perSecond float64) string {
	if perSecond < 100 {
		return fmt.Sprintf("%.1f/s", perSecond)
	}
	return fmt.Sprintf("%.0f/s", perSecond)
}

func percentile(h engine.Histogram, p float64) string {
	return cmp.Or(when(len(h) > 0, results.Duration(h.Percentile(p))), blank)
}
