package client

import "context"

// A CommandOutput is what a command has written since an offset.
type CommandOutput struct {
	CommandResult
	// NextOffset is where to go on reading. It counts the bytes of both streams.
	NextOffset int64 `json:"next_offset"`
	// DroppedBytes were gone before they were read.
	DroppedBytes int64 `json:"dropped_bytes"`
}

// OutputOptions select a part of a command's output.
type OutputOptions struct {
	Offset int64
	// MaxOutputBytes caps each stream, which then keeps its head and tail; 1 MiB by default.
	MaxOutputBytes int
}

// Output gives what the command has written so far, without waiting for more.
func (c *Command) Output(ctx context.Context, o *OutputOptions) (*CommandOutput, error) {
	query := queryOf("offset", orZero(o).Offset, "max_output_bytes", orZero(o).MaxOutputBytes)
	return fetch[CommandOutput](ctx, c.session.client, c.session.get(c.route()+"/output", query))
}
