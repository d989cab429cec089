package main

import (
	"errors"
	"image/color"
	"os"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

const (
	panelsAcross            = 2
	panelWidth, panelHeight = 360, 180
	panelGap                = 16
	barWidth                = 13
	// labelRoom stretches the axis so that the longest bar's label fits.
	labelRoom = 1.25
)

var (
	holdfastColor = color.RGBA{R: 0x2f, G: 0x7e, B: 0xd8, A: 0xff}
	peerColor     = color.Gray{Y: 0xa0}
	variantColor  = color.RGBA{R: 0x9c, G: 0xc3, B: 0xee, A: 0xff}
)

func writeChart(path string, comparisons []comparison) error {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
	var panels []*plot.Plot
	for _, c := range comparisons {
		p, err := panel(c, rate)
		if err != nil {
			return err
		}
		panels = append(panels, p)
	}

	tiles := draw.Tiles{
		Cols: panelsAcross, Rows: (len(panels) + panelsAcross - 1) / panelsAcross,
		PadX: panelGap, PadY: panelGap, PadTop: panelGap, PadBottom: panelGap, PadLeft: panelGap, PadRight: panelGap,
	}
	svg := vgsvg.New(panelWidth*panelsAcross, panelHeight*vg.Length(tiles.Rows))
	canvas := draw.New(svg)
	// Without a background the black text would vanish on a dark page.
	canvas.SetColor(color.White)
	canvas.Fill(canvas.Path())
	for i, p := range panels {
		p.Draw(tiles.At(canvas, i%panelsAcross, i/panelsAcross))
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = svg.WriteTo(file)
	return errors.Join(err, file.Close())
}

// panel has a bar for each contender's median, and a line from its lowest round to its highest.
func panel(c comparison, m metric) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text = c.title + "\n" + m.title + ", higher is better"
	p.Title.Padding = panelGap / 2
	names := make([]string, len(c.entries))
	for i, e := range slices.Backward(c.entries) {
		row := len(c.entries) - 1 - i
		names[row] = e.name
		if err := addBar(p, float64(row), e, m); err != nil {
			return nil, err
		}
	}
	p.NominalY(names...)
	p.HideX()
	p.X.Min, p.X.Max = 0, p.X.Max*labelRoom
	return p, nil
}

func addBar(p *plot.Plot, row float64, e *entry, m metric) error {
	lowest, highest := m.spread(e)
	bar, barErr := plotter.NewBarChart(plotter.Values{m.median(e)}, barWidth)
	spread, spreadErr := plotter.NewLine(plotter.XYs{{X: lowest, Y: row}, {X: highest, Y: row}})
	label, labelErr := plotter.NewLabels(plotter.XYLabels{
		XYs: plotter.XYs{{X: highest, Y: row}}, Labels: []string{m.format(m.median(e))},
	})
	if err := errors.Join(barErr, spreadErr, labelErr); err != nil {
		return err
	}
	bar.Horizontal, bar.XMin = true, row
	bar.LineStyle.Width = 0
	switch {
	case e.name == holdfastName:
		bar.Color = holdfastColor
	case e.peer:
		bar.Color = peerColor
	default:
		bar.Color = variantColor
	}
	label.Offset = vg.Point{X: 4, Y: -3}
	p.Add(bar, spread, label)
	return nil
}
