package abi

// A sandbox keeps the Sentry that it began with, so all that follows is in effect a stored format.

// FoldMethod is the control call that moves memory into layers. It takes a Fold and one stream
// socket, and gives a Folded. On the socket the Sentry writes the new layer's size as 8 bytes,
// little-endian, and then its pages. Unless the size is 0, it awaits a layer message.
//
// A layer message is a layer's id, with a read-only descriptor of it.
const FoldMethod = "Layers.Fold"

// CountMethod takes an empty object, stops nothing, and gives what Folded.Live would be for the layers that are mapped.
const CountMethod = "Layers.Count"

// LayersDescriptor is the number under which a restore is passed a socket that has a layer message for each layer.
const LayersDescriptor = 1000

// LayerIDBytes is the length of every layer's id.
const LayerIDBytes = 26

// A Fold says what to move. Pages that a layer of the sandbox already has go back to that one.
type Fold struct {
	// SliceBytes is about how much one call deals with.
	SliceBytes uint64
	// LeastLayerBytes is the smallest layer that is worth making.
	LeastLayerBytes uint64
	// MostKeptBytes of scattered changes stay as they are, since they are likely to change again.
	MostKeptBytes uint64
	// LeastRunPages is the shortest run of unchanged pages that is worth a mapping.
	LeastRunPages int
	// IsCopy leaves the pages where they are as well. The sandbox keeps such a layer for good, and later folds find pages in it.
	IsCopy bool
	// SparesCopied leaves alone the pages that such a layer has, except among data that moves.
	SparesCopied bool
	// MovesNothing leaves all new pages where they are, but for those of Rewrite.
	MovesNothing bool
	// Trims has the Sentry give its own spare memory back to the host.
	Trims bool
	// Rewrite names layers whose pages are to move to the new one.
	Rewrite []string
}

// Folded is the outcome of a Fold.
type Folded struct {
	// Live is the bytes in use of each layer that the sandbox still has.
	Live map[string]uint64
	// UnfoldedBytes is about what a checkpoint would write: the rest of the memory, and the private files.
	UnfoldedBytes uint64
	// HasMore says that the slice ended before the memory did.
	HasMore bool
}
