// Package jupyter embeds the Jupyter Server extension, so that `cellblock lab`
// needs nothing installed. It is the server's own package.
package jupyter

import "embed"

// Extension holds the Python package, in the folder cellblock_jupyter.
//
//go:embed cellblock_jupyter/*.py
var Extension embed.FS
