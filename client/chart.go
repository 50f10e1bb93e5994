package client

// A Chart is the data that a figure shows, as it was drawn.
type Chart struct {
	Title string      `json:"title"`
	Axes  []ChartAxes `json:"axes"`
}

// ChartAxes are one panel of a chart.
type ChartAxes struct {
	Title  string   `json:"title"`
	X      Axis     `json:"x,omitzero"`
	Y      Axis     `json:"y,omitzero"`
	Series []Series `json:"series"`
	// Partial says that the panel shows more than its series. With TooLarge it has none.
	Partial  bool `json:"partial,omitempty"`
	TooLarge bool `json:"too_large,omitempty"`
}

// An Axis says how to read one coordinate.
type Axis struct {
	Label string `json:"label"`
	// Scale is "datetime", "categorical", or one of matplotlib's, such as "linear" or "log".
	Scale string `json:"scale"`
	// Ticks are numbers, or times as strings. Categories are at 0, 1, 2 and so on.
	Ticks      []any    `json:"ticks"`
	TickLabels []string `json:"tick_labels"`
}

// A Series has the one list that goes with its type.
type Series struct {
	// Type is "line" or "scatter", which have Points, or "bar", "pie" or "box".
	Type  string `json:"type"`
	Label string `json:"label"`
	// Horizontal bars and boxes have their values along x.
	Horizontal bool `json:"horizontal,omitempty"`
	// Points are x and y. Each is a float64, a string for a time or a category, or nil at a gap.
	Points [][2]any `json:"points,omitempty"`
	Bars   []Bar    `json:"bars,omitempty"`
	Slices []Slice  `json:"slices,omitempty"`
	Boxes  []Box    `json:"boxes,omitempty"`
}

// A Bar is one of a bar chart or a histogram.
type Bar struct {
	// Label is its category, or else its place as text.
	Label string `json:"label"`
	// Value is its own length, from Base if it is stacked. It is nil for NaN.
	Value *float64 `json:"value"`
	Base  float64  `json:"base,omitempty"`
	// Edges are a bin's two ends.
	Edges []any `json:"edges,omitempty"`
}

// A Slice is one of a pie.
type Slice struct {
	Label  string  `json:"label"`
	Angle  float64 `json:"angle"` // in degrees
	Radius float64 `json:"radius"`
}

// A Box is one of a box plot. Min and Max are the ends of its whiskers.
type Box struct {
	Label         string  `json:"label"`
	Min           float64 `json:"min"`
	FirstQuartile float64 `json:"first_quartile"`
	Median        float64 `json:"median"`
	ThirdQuartile float64 `json:"third_quartile"`
	Max           float64 `json:"max"`
	// Outliers is nil if the plot hides them.
	Outliers []float64 `json:"outliers,omitzero"`
}
