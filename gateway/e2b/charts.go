package e2b

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/rawjson"
)

// These are past all that the kernel's own code gives, and bound what is decoded.
const (
	maxChartBytes  = 4 << 20
	maxChartValues = 200_000
)

var (
	chartTypes = map[string]string{"line": "line", "scatter": "scatter", "bar": "bar", "pie": "pie", "box": "box_and_whisker"}
	// unitInLabel finds what E2B takes for a unit: "Time (s)" or "Time [s]".
	unitInLabel = regexp.MustCompile(`\s\(([^()]+)\)|\[([^\[\]]+)\]`)
)

// chartOf gives a figure's data in E2B's form, or nil. There a chart has one type, so a
// panel with several counts as several.
func chartOf(output client.Output) object {
	data := output.Data[client.ChartType]
	if data == nil || len(data) > maxChartBytes {
		return nil
	} else if _, err := rawjson.Check(data, maxChartValues); err != nil {
		return nil
	}
	figure := output.Chart()
	if figure == nil || len(figure.Axes) == 0 {
		return nil
	}
	var charts []object
	for _, axes := range figure.Axes {
		charts = append(charts, chartsIn(axes)...)
	}
	title := figure.Title
	if len(figure.Axes) == 1 {
		title = cmp.Or(figure.Axes[0].Title, title)
	}
	if len(charts) == 1 {
		charts[0]["title"] = orNull(title)
		return charts[0]
	}
	return object{"type": "superchart", "title": orNull(title), "elements": charts}
}

func orNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}

func chartsIn(axes client.ChartAxes) (charts []object) {
	type kind struct {
		name         string
		isHorizontal bool
	}
	var order []kind
	byKind := map[kind][]client.Series{}
	for _, series := range axes.Series {
		if k := (kind{series.Type, series.Horizontal}); chartTypes[k.name] != "" {
			if byKind[k] = append(byKind[k], series); len(byKind[k]) == 1 {
				order = append(order, k)
			}
		}
	}
	for _, k := range order {
		chart := object{"type": chartTypes[k.name], "title": orNull(axes.Title), "elements": elementsOf(byKind[k])}
		x, y := axes.X, axes.Y
		if k.isHorizontal { // E2B's x is always that of the labels
			x, y = y, x
		}
		if k.name != "pie" {
			hasPoints := k.name == "line" || k.name == "scatter"
			addAxis(chart, "x", x, hasPoints)
			addAxis(chart, "y", y, hasPoints)
		}
		charts = append(charts, chart)
	}
	if len(charts) == 0 {
		return []object{{"type": "unknown", "title": orNull(axes.Title), "elements": []any{}}}
	}
	return charts
}

func addAxis(chart object, name string, axis client.Axis, withTicks bool) {
	chart[name+"_label"], chart[name+"_unit"] = orNull(axis.Label), nil
	if unit := unitInLabel.FindStringSubmatch(axis.Label); unit != nil {
		chart[name+"_unit"] = unit[1] + unit[2]
	}
	if withTicks {
		chart[name+"_scale"] = axis.Scale
		chart[name+"_ticks"], chart[name+"_tick_labels"] = append([]any{}, axis.Ticks...), append([]string{}, axis.TickLabels...)
	}
}

// elementsOf leaves out points and bars that are NaN, which the SDKs' types can't hold.
func elementsOf(all []client.Series) []any {
	elements := []any{}
	for i, series := range all {
		group := cmp.Or(series.Label, fmt.Sprint("Group ", i))
		switch series.Type {
		case "line", "scatter":
			if series.Type == "line" {
				group = cmp.Or(series.Label, fmt.Sprint("Line ", i))
			}
			points := slices.DeleteFunc(append([][2]any{}, series.Points...), func(point [2]any) bool { return point[0] == nil || point[1] == nil })
			elements = append(elements, object{"label": group, "points": points})
		case "bar":
			for _, bar := range series.Bars {
				if bar.Value != nil { // a group's name is repeated, so a long one could multiply the size
					elements = append(elements, object{"label": bar.Label, "group": fmt.Sprintf("%.100s", group), "value": *bar.Value})
				}
			}
		case "pie":
			for _, slice := range series.Slices {
				elements = append(elements, slice)
			}
		case "box":
			for _, box := range series.Boxes {
				if box.Outliers = append([]float64{}, box.Outliers...); series.Label != "" && series.Label != box.Label && len(all) > 1 {
					box.Label = fmt.Sprintf("%s, %.100s", box.Label, series.Label) // a box has no group
				}
				elements = append(elements, box)
			}
		}
	}
	return elements
}
