// Package jupyter embeds the Jupyter Server extension, so that `cellblock lab`
// needs nothing installed. It is the server's own package.
package jupyter

import "embed"

// Extension holds the Python package, in the folder cellblock_jupyter, and the
// module that Python runs at its start.
//
//go:embed cellblock_jupyter/*.py sitecustomize.py
var Extension embed.FS
