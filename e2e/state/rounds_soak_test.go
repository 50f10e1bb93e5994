//go:build soak

package state_test

const leakRounds = 200
