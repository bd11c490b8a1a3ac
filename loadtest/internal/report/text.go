package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/headgate-go/headgate/loadtest/internal/results"
)

// Text writes the files as aligned tables, with the verdict last.
func Text(w io.Writer, files ...*results.File) error {
	var p printer
	for _, f := range files {
		p.line("%s", f.Title)
		for _, s := range f.Setup {
			p.line("  %-9s %s", s.Name, s.Value)
		}
		p.line("")
	}
	columns, sweeps := arrange(files)
	if len(columns) > 0 {
		p.table(compare(columns, !slices.ContainsFunc(columns, func(c column) bool { return c.Audit == nil })))
	}
	for _, f := range sweeps {
		p.table(steps(f))
		p.line("%s%s", when(len(files) > 1, f.Title+": "), f.Shape())
		p.line("")
	}

	found := findingsOf(files)
	if found.Errors != nil {
		p.line("Errors")
		for _, e := range found.Errors {
			p.line("  %7d  %s%s", e.Count, when(len(columns) != 1, e.Run+": "), e.Text)
		}
		p.line("")
	}
	for _, c := range found.Checks {
		p.line("%-6s  %s: %s: %s (want %s)", when(c.Passed, "ok")+when(!c.Passed, "MISSED"), c.Run, c.Name, c.Got, c.Want)
	}
	for _, problem := range found.Problems {
		p.line("INVALID %s", problem)
	}
	p.line("%s", found.Conclusion)
	_, err := io.WriteString(w, strings.TrimRight(p.String(), "\n")+"\n")
	return err
}

type printer struct{ strings.Builder }

// line writes one line. A server's text can neither break it nor drive the terminal.
func (p *printer) line(format string, args ...any) {
	p.WriteString(Printable(strings.TrimRight(fmt.Sprintf(format, args...), " ")) + "\n")
}

// Printable replaces with a space whatever could break a line or drive a terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Join_Control) || unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, text)
}

func (p *printer) table(t table) {
	rows := append([]row{{Cells: t.Head}}, t.Rows...)
	widths := make([]int, 1+len(t.Head))
	for i, r := range rows {
		rows[i].Label = when(r.Nested, "  ") + r.Label
		for j, cell := range append([]string{rows[i].Label}, r.Cells...) {
			widths[j] = max(widths[j], utf8.RuneCountInString(cell))
		}
	}
	for _, r := range rows {
		line := fmt.Sprintf("%-*s", widths[0], r.Label)
		for j, cell := range r.Cells {
			line += fmt.Sprintf("  %*s", max(widths[j+1], 8), cell)
		}
		p.line("%s", line)
	}
	p.line("")
}
