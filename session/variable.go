package session

// A Variable describes one name in the user's namespace.
type Variable struct {
	Name string `json:"name"`
	// Kind is "value", "module", "function" or "class".
	Kind    string `json:"kind"`
	Type    string `json:"type"`
	Preview string `json:"preview"`
	// Size is in bytes: the data of an array or table, else the object alone.
	Size  int64   `json:"size"`
	Shape []int64 `json:"shape,omitempty"`
	// Dtype is an array's or series' element type; Columns are a table's first.
	Dtype   string   `json:"dtype,omitempty"`
	Columns []Column `json:"columns,omitempty"`
	// Execution is the number of the execution that last set the variable.
	Execution uint64 `json:"execution"`
}

// A Column is one column of a table.
type Column struct {
	Name  string `json:"name"`
	Dtype string `json:"dtype"`
}

// A VariableChange is a difference between two variable tables.
type VariableChange struct {
	// Reset empties the table before Set is applied.
	Reset   bool       `json:"reset,omitempty"`
	Set     []Variable `json:"set,omitempty"`
	Removed []string   `json:"removed,omitempty"`
}
