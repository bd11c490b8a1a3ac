package report

import (
	"bytes"
	"image/color"
	"io"
	"math"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/headgate-go/headgate/loadtest/internal/results"
)

// The colours differ in lightness too, for readers who confuse red and green.
var (
	ink     = color.NRGBA{0x1f, 0x29, 0x37, 0xff}
	muted   = color.NRGBA{0x5b, 0x64, 0x72, 0xff}
	rule    = color.NRGBA{0xe5, 0xe7, 0xeb, 0xff}
	shade   = color.NRGBA{0x64, 0x74, 0x8b, 0x2e}
	teal    = color.NRGBA{0x0f, 0x80, 0x76, 0xff}
	mint    = color.NRGBA{0x99, 0xdd, 0xd0, 0xff}
	amber   = color.NRGBA{0xf7, 0xc9, 0x48, 0xff}
	red     = color.NRGBA{0xe5, 0x63, 0x5a, 0xff}
	crimson = color.NRGBA{0xc0, 0x36, 0x2c, 0xff}
	violet  = color.NRGBA{0x8b, 0x5c, 0xf6, 0xff}
	blue    = color.NRGBA{0x25, 0x63, 0xeb, 0xff}

	palette = []color.NRGBA{red, teal, blue, {0xd9, 0x8a, 0x06, 0xff}, violet, ink}
)

// key is an entry of a legend.
type key struct {
	Label string
	Color color.NRGBA
	Line  bool
}

func lettering(size vg.Length, c color.Color) text.Style {
	return text.Style{Color: c, Font: font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}, Handler: plot.DefaultTextHandler}
}

// frame returns a plot with axes that start at zero.
func frame(xLabel, yLabel string, width, height float64) *plot.Plot {
	p := plot.New()
	p.BackgroundColor = nil
	p.X.Label.Text, p.Y.Label.Text = xLabel, yLabel
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font, axis.Label.TextStyle.Color = lettering(9, muted).Font, muted
		axis.Tick.Label.Font, axis.Tick.Label.Color = lettering(9, muted).Font, muted
		axis.Color, axis.Tick.Color, axis.Tick.Length, axis.Padding = muted, muted, 3, 0
		axis.Tick.Marker = plot.TickerFunc(roundTicks)
	}
	p.Y.Width, p.Y.Tick.Color = 0, rule
	p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = 0, max(width, 0.1), 0, max(height, 1)
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, rule
	p.Add(grid)
	return p
}

// roundTicks marks an axis at up to six multiples of 1, 2 or 5.
func roundTicks(_, top float64) (ticks []plot.Tick) {
	step := math.Pow(10, math.Floor(math.Log10(top/6)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if top/(step*factor) < 6 {
			step *= factor
			break
		}
	}
	for i := 0.0; i*step <= top; i++ {
		ticks = append(ticks, plot.Tick{Value: i * step, Label: strconv.FormatFloat(i*step, 'f', -1, 32)})
	}
	return ticks
}

// painter is a plotter that leaves the axes as they are.
type painter func(draw.Canvas, *plot.Plot)

func (f painter) Plot(c draw.Canvas, p *plot.Plot) { f(c, p) }

func area(points plotter.XYs, c color.Color) painter {
	return (&plotter.Line{XYs: points, FillColor: c}).Plot
}

// line leaves a gap where a value is NaN.
func line(points plotter.XYs, c color.Color, dashes ...vg.Length) painter {
	return func(canvas draw.Canvas, p *plot.Plot) {
		from := 0
		for i := 0; i <= len(points); i++ {
			if i == len(points) || math.IsNaN(points[i].Y) {
				if i-from == 1 {
					dots(points[from:i], c, 0.8)(canvas, p)
				} else if i > from {
					(&plotter.Line{XYs: points[from:i], LineStyle: draw.LineStyle{Color: c, Width: 1.1, Dashes: dashes}}).Plot(canvas, p)
				}
				from = i + 1
			}
		}
	}
}

func dots(points plotter.XYs, c color.Color, radius vg.Length) painter {
	return (&plotter.Scatter{XYs: points, GlyphStyle: draw.GlyphStyle{Color: c, Radius: radius, Shape: draw.CircleGlyph{}}}).Plot
}

func box(r vg.Rectangle) []vg.Point {
	return []vg.Point{r.Min, {X: r.Max.X, Y: r.Min.Y}, r.Max, {X: r.Min.X, Y: r.Max.Y}}
}

// band shades a span of the x axis and names it.
func band(from, to float64, label string) painter {
	return func(c draw.Canvas, p *plot.Plot) {
		x, _ := p.Transforms(&c)
		left := min(x(from), c.Max.X)
		right := min(max(x(to), left+1), c.Max.X)
		c.FillPolygon(shade, box(vg.Rectangle{Min: vg.Point{X: left, Y: c.Min.Y}, Max: vg.Point{X: right, Y: c.Max.Y}}))
		style := lettering(8, muted)
		style.XAlign, style.YAlign = text.XCenter, text.YTop
		c.FillText(style, vg.Point{X: (left + right) / 2, Y: c.Max.Y - 1}, Printable(label))
	}
}

// render returns an svg element.
func render(width, height vg.Length, paint func(draw.Canvas)) []byte {
	canvas := vgsvg.New(width, height)
	paint(draw.Crop(draw.New(canvas), 2, -4, 2, -4))
	var b bytes.Buffer
	_, _ = canvas.WriteTo(&b) // a buffer takes any write
	svg := b.Bytes()[bytes.Index(b.Bytes(), []byte("<svg")):]
	// The font is not embedded. Arial has the same metrics, on systems without it.
	return bytes.ReplaceAll(svg, []byte("font-family:Liberation Sans;"), []byte("font-family:Liberation Sans,Arial,sans-serif;"))
}

// SVG writes the main charts as one picture: the timelines, two to a row, or
// the curves if there are only sweeps.
func SVG(w io.Writer, files ...*results.File) error {
	type panel struct {
		plot            *plot.Plot
		title, headline string
		about           string
		tone            color.Color
	}
	var panels []panel
	var legend []key
	if columns, sweeps := arrange(files); len(columns) > 0 {
		t := newTimelines(columns)
		for i, c := range columns {
			headline, good := c.headline()
			p := panel{t.outcomes(i), c.Name, headline, c.About, crimson}
			if good {
				p.tone = teal
			}
			panels = append(panels, p)
		}
		legend = t.keys()
	} else {
		c := sweepCurves(sweeps)
		panels, legend = []panel{{plot: c.goodput, title: "Goodput", tone: ink}, {plot: c.p99, title: "Latency", tone: ink}}, c.keys
	}

	const width, rowHeight, legendHeight = 660, 190, 30
	tiles := draw.Tiles{Cols: min(2, len(panels)), Rows: (len(panels) + 1) / 2, PadX: 34, PadY: 14, PadLeft: 8, PadRight: 16, PadTop: 8, PadBottom: legendHeight}
	height := vg.Length(tiles.Rows*rowHeight + legendHeight)
	_, err := w.Write(render(width, height, func(c draw.Canvas) {
		// A page with a dark theme would show through.
		c.FillPolygon(color.White, box(vg.Rectangle{Max: vg.Point{X: width, Y: height}}))
		for i, p := range panels {
			tile := tiles.At(c, i%2, i/2)
			tile.FillText(lettering(13, ink), vg.Point{X: tile.Min.X, Y: tile.Max.Y - 14}, Printable(p.title))
			tile.FillText(lettering(9, muted), vg.Point{X: tile.Min.X, Y: tile.Max.Y - 26}, Printable(p.about))
			right := lettering(12, p.tone)
			right.XAlign = text.XRight
			tile.FillText(right, vg.Point{X: tile.Max.X, Y: tile.Max.Y - 14}, Printable(p.headline))
			p.plot.Draw(draw.Crop(tile, 0, 0, 0, -33))
		}
		at, style := vg.Point{X: c.Min.X + 8, Y: c.Min.Y + 8}, lettering(10, ink)
		for _, k := range legend {
			swatch := vg.Rectangle{Min: at, Max: at.Add(vg.Point{X: 12, Y: 9})}
			if k.Line {
				swatch.Min.Y, swatch.Max.Y = at.Y+4, at.Y+5.5
			}
			c.FillPolygon(k.Color, box(swatch))
			c.FillText(style, at.Add(vg.Point{X: 16, Y: -1}), Printable(k.Label))
			at.X += 1.15*style.Width(k.Label) + 26 // the reader's font may be wider
		}
	}))
	return err
}
