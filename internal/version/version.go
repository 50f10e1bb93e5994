// Package version names this build. It is the server's own package.
package version

// Number is Cellblock's version. A release build sets it with -ldflags -X.
var Number = "0.1.0"
