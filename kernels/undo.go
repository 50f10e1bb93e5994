package kernels

import "context"

// RollbackBefore returns the session to its state just before an execution of its history.
func (k *Kernel) RollbackBefore(ctx context.Context, number uint64) error {
	_, err := k.sourceBefore(ctx, number)
	return err
}

// sourceBefore is source for the state just before an execution.
func (k *Kernel) sourceBefore(_ context.Context, number uint64) (source, error) {
	return source{}, Refuse(ErrConflict, "the session has no state from just before execution %d", number)
}

// Undoable lists, in order, the executions that RollbackBefore can take back exactly.
func (k *Kernel) Undoable() []uint64 { return nil }
