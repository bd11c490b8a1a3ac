package report

import (
	"image/color"
	"io"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/headgate-go/headgate/loadtest/internal/results"
)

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
