//go:build soak

package harness

// Soak says that the tests were built with the soak tag, as by `make test-all`, and so take their long form.
const Soak = true
