package notebooks

import (
	"encoding/json"

	"github.com/cellblock/cellblock/internal/rawjson"
)

// Kernelspec is the notebook's own description of its kernel, or nil.
func (n *Notebook) Kernelspec() json.RawMessage {
	return object(rawjson.Field(n.Metadata, "kernelspec"))
}

// RestoreKernelspec puts back what Kernelspec gave, with the title that the format demands.
func (n *Notebook) RestoreKernelspec(spec json.RawMessage) {
	if rawjson.Field(spec, "display_name").Kind() != '"' {
		spec = rawjson.Set(spec, "display_name", rawjson.Field(spec, "name"))
	}
	n.Metadata = rawjson.Set(n.Metadata, "kernelspec", spec)
}
