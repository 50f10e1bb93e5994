package tenants

import "context"

type tokenNameKey struct{}

// WithTokenName says whose work is done under a context, for the audit log. It
// allows nothing.
func WithTokenName(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, tokenNameKey{}, name)
}

// TokenName is what WithTokenName was given, or empty.
func TokenName(ctx context.Context) string {
	name, _ := ctx.Value(tokenNameKey{}).(string)
	return name
}
