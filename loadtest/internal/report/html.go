package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"image/color"
	"io"
	"slices"

	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/headgate-go/headgate/loadtest/internal/results"
)

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"hex": func(c color.NRGBA) string { return fmt.Sprintf("#%02x%02x%02x", c.R, c.G, c.B) },
}).Parse(pageSource))

type (
	page struct {
		findings
		Title     string
		Files     []*results.File
		Keys      []key
		Panels    []htmlPanel
		Overlay   *htmlCurves
		Table     table
		Curves    *htmlCurves
		Sweeps    []htmlSweep
		HasFaults bool
	}
	htmlPanel struct {
		Name, About, Headline string
		Good                  bool
		Charts                template.HTML
	}
	htmlCurves struct {
		Keys             []key
		Goodput, Latency template.HTML
	}
	htmlSweep struct {
		Title, Shape string
		Table        table
	}
)

// HTML writes one page that needs no network and runs no script.
func HTML(w io.Writer, files ...*results.File) error {
	p := page{findings: findingsOf(files), Title: files[0].Title, Files: files}
	if len(files) > 1 {
		p.Title = fmt.Sprintf("%d load tests compared", len(files))
	}
	columns, sweeps := arrange(files)
	if len(columns) > 0 {
		t := newTimelines(columns)
		// A chart is drawn at about the size that it is shown at, to keep its text legible.
		width := vg.Length(960 / min(len(columns), 4))
		for i, c := range columns {
			headline, good := c.headline()
			p.Panels = append(p.Panels, htmlPanel{c.Name, c.About, headline, good, inline(width, 300, t.both(i))})
		}
		p.Keys, p.Table = append(t.keys(), latencyKeys...), compare(columns, false)
		p.HasFaults = slices.ContainsFunc(columns, func(c column) bool { return len(c.Faults) > 0 })
		if len(files)-len(sweeps) > 1 {
			p.Overlay = inlineCurves(t.overlay())
		}
	}
	if len(sweeps) > 0 {
		p.Curves = inlineCurves(sweepCurves(sweeps))
	}
	for _, f := range sweeps {
		p.Sweeps = append(p.Sweeps, htmlSweep{f.Title, f.Shape(), steps(f)})
	}
	return pageTemplate.Execute(w, p)
}

// inline can trust the markup, because the SVG canvas escapes the text it draws.
func inline(width, height vg.Length, paint func(draw.Canvas)) template.HTML {
	return template.HTML(render(width, height, paint))
}

func inlineCurves(c curves) *htmlCurves {
	return &htmlCurves{c.keys, inline(480, 250, c.goodput.Draw), inline(480, 250, c.p99.Draw)}
}
