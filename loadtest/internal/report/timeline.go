package report

import (
	"image/color"
	"math"
	"slices"
	"strings"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg/draw"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
)

// maxPoints bounds the points of a series; a longer run gets wider points.
const maxPoints = 300

// layers are the outcomes of requests as they are stacked, from the bottom up.
var layers = []struct {
	key
	count func(engine.Summary, engine.Tally) int64
}{
	{key{Label: "succeeded", Color: teal}, func(s engine.Summary, _ engine.Tally) int64 { return s.FirstTry }},
	{key{Label: "succeeded on a retry", Color: mint}, func(s engine.Summary, t engine.Tally) int64 { return t.Count(engine.OK) - s.FirstTry }},
	{key{Label: "refused or withheld", Color: amber}, kinds(engine.Refused, engine.Withheld)},
	{key{Label: "timed out or failed", Color: red}, kinds(engine.TimedOut, engine.Failed, engine.Declined, engine.Unexpected)},
	{key{Label: "not sent or interrupted", Color: violet}, kinds(engine.Unsent, engine.Interrupted)},
}

var (
	attemptsKey = key{Label: "attempts, with retries", Color: ink, Line: true}
	latencyKeys = []key{{Label: "p99 of successes", Color: blue, Line: true}}
)

func kinds(kinds ...engine.Kind) func(engine.Summary, engine.Tally) int64 {
	return func(_ engine.Summary, t engine.Tally) (n int64) {
		for _, kind := range kinds {
			n += t.Count(kind)
		}
		return n
	}
}

// series is a run's timeline, ready to draw.
type series struct {
	stack                  []plotter.XYs // the top edge of each layer
	attempts, goodput, p99 plotter.XYs
}

// timelines draws runs on axes that they all share.
type timelines struct {
	columns                 []column
	series                  []series
	seconds, rates, latency float64 // the ends of the axes
}

func newTimelines(columns []column) *timelines {
	t := &timelines{columns: columns}
	for _, c := range columns {
		// A point has some tens of requests, or the chart would show only noise.
		buckets := max(1, (len(c.Timeline)+maxPoints-1)/maxPoints, min(10, len(c.Timeline)/10, int(800/max(1, c.sum.Offered()))+1))
		width := time.Duration(buckets) * engine.BucketWidth
		s := series{stack: make([]plotter.XYs, len(layers))}
		// A sliver at the end has too few requests to give a rate.
		for from := time.Duration(0); from+width/2 <= c.Duration; from += width {
			sum := c.Window(from, from+width)
			x, seconds, tally := (from + sum.Duration/2).Seconds(), max(sum.Duration.Seconds(), 1e-3), sum.Requests.Sum()
			var top float64
			for i, layer := range layers {
				top += float64(layer.count(sum, tally)) / seconds
				s.stack[i] = append(s.stack[i], plotter.XY{X: x, Y: top})
			}
			attempts := float64(sum.Attempts.Sum().Total()) / seconds
			s.attempts = append(s.attempts, plotter.XY{X: x, Y: attempts})
			s.goodput = append(s.goodput, plotter.XY{X: x, Y: sum.Goodput()})
			s.p99 = append(s.p99, plotter.XY{X: x, Y: p99(sum)})
			t.rates = max(t.rates, 1.12*top, 1.12*attempts)
		}
		t.series = append(t.series, s)
		t.seconds, t.latency = max(t.seconds, c.Duration.Seconds()), max(t.latency, 1.1*highest(s.p99))
	}
	return t
}

// p99 is in milliseconds, and NaN if nothing succeeded.
func p99(s engine.Summary) float64 {
	if len(s.SuccessLatency) == 0 {
		return math.NaN()
	}
	return millis(s.SuccessLatency.Percentile(99))
}

func highest(points plotter.XYs) (top float64) {
	for _, point := range points {
		if point.Y > top {
			top = point.Y
		}
	}
	return top
}

// keys returns the legend of the outcome charts, without what none of them shows.
func (t *timelines) keys() (keys []key) {
	for _, layer := range layers {
		if slices.ContainsFunc(t.columns, func(c column) bool { return layer.count(c.sum, c.requests) > 0 }) {
			keys = append(keys, layer.key)
		}
	}
	if retried(t.columns) {
		keys = append(keys, attemptsKey)
	}
	return keys
}

func (t *timelines) outcomes(i int) *plot.Plot {
	p := frame("seconds", "requests/s", t.seconds, t.rates)
	for _, f := range t.columns[i].Faults {
		p.Add(band(f.Start.Seconds(), f.End.Seconds(), f.Name))
	}
	s := t.series[i]
	for j, edge := range slices.Backward(s.stack) {
		// An empty layer would still show as a fringe on the one below.
		if len(edge) > 0 && (j == 0 || !slices.Equal(edge, s.stack[j-1])) {
			p.Add(area(edge, layers[j].Color))
		}
	}
	if retried(t.columns) {
		p.Add(line(s.attempts, attemptsKey.Color))
	}
	return p
}

func (t *timelines) latencies(i int) *plot.Plot {
	p := frame("seconds", "p99, ms", t.seconds, t.latency)
	for _, f := range t.columns[i].Faults {
		p.Add(band(f.Start.Seconds(), f.End.Seconds(), ""))
	}
	p.Add(line(t.series[i].p99, latencyKeys[0].Color))
	return p
}

// both draws a run's outcomes above its latencies, with their time axes in line.
func (t *timelines) both(i int) func(draw.Canvas) {
	return func(c draw.Canvas) {
		above, below := t.outcomes(i), t.latencies(i)
		above.X.Label.Text = ""
		aboveAxis, belowAxis := above.DataCanvas(c).Min.X, below.DataCanvas(c).Min.X
		left, height := max(aboveAxis, belowAxis), c.Size().Y
		above.Draw(draw.Crop(c, left-aboveAxis, 0, 0.38*height, 0))
		below.Draw(draw.Crop(c, left-belowAxis, 0, 0, -0.65*height))
	}
}

// curves is a pair of charts in which several tests are overlaid by name.
type curves struct {
	keys         []key
	goodput, p99 *plot.Plot
}

func (c *curves) next(label string) color.NRGBA {
	c.keys = append(c.keys, key{Label: label, Color: palette[len(c.keys)%len(palette)], Line: true})
	return c.keys[len(c.keys)-1].Color
}

func (t *timelines) overlay() curves {
	var top float64
	for _, s := range t.series {
		top = max(top, 1.1*highest(s.goodput))
	}
	c := curves{goodput: frame("seconds", "goodput, requests/s", t.seconds, top), p99: frame("seconds", "p99 of successes, ms", t.seconds, t.latency)}
	for i, s := range t.series {
		paint := c.next(t.columns[i].Name)
		c.goodput.Add(line(s.goodput, paint))
		c.p99.Add(line(s.p99, paint))
	}
	return c
}

// sweepCurves draws goodput and p99 against the offered load, by the valid steps.
func sweepCurves(sweeps []*results.File) curves {
	const offered = "offered, requests/s"
	c := curves{goodput: frame(offered, "goodput, requests/s", 0, 0), p99: frame(offered, "p99 of successes, ms", 0, 0)}
	for _, f := range sweeps {
		var goodput, latency plotter.XYs
		for _, r := range f.Runs {
			if step := newColumn(f, r); r.Valid() {
				goodput = append(goodput, plotter.XY{X: step.sum.Offered(), Y: step.goodput})
				if len(step.sum.SuccessLatency) > 0 {
					latency = append(latency, plotter.XY{X: step.sum.Offered(), Y: p99(step.sum)})
				}
				c.goodput.X.Max = max(c.goodput.X.Max, 1.04*step.sum.Offered())
			}
		}
		paint := c.next(f.Title)
		c.goodput.Add(line(goodput, paint), dots(goodput, paint, 2.2))
		c.p99.Add(line(latency, paint), dots(latency, paint, 2.2))
		c.goodput.Y.Max, c.p99.Y.Max = max(c.goodput.Y.Max, 1.2*highest(goodput)), max(c.p99.Y.Max, 1.1*highest(latency))
	}
	c.p99.X.Max = c.goodput.X.Max
	c.goodput.Add(line(plotter.XYs{{}, {X: c.goodput.X.Max, Y: c.goodput.X.Max}}, muted, 3, 3))
	c.keys = append(c.keys, key{Label: "all that is offered (dashed)", Color: muted, Line: true})
	return c
}

// headline says in a few words how a run went, and whether that is good.
func (c column) headline() (text string, good bool) {
	switch worst := c.Worst(c.Recovery); {
	case len(c.Invalid) > 0:
		return "invalid", false
	case c.Interrupted:
		return "interrupted", false
	case len(c.Faults) == 0:
		return success(c.requests) + " succeeded", c.requests.SuccessRatio() >= 0.99
	case worst.Back:
		return "recovered in " + worst.String(), true
	default:
		return strings.Replace(worst.String(), "not in", "not back in", 1), false
	}
}
