//go:build !soak

package harness

// Soak is false in `make test`, whose tests take their short form.
const Soak = false
