// Command cellblock-guest is process 1 of every sandbox.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/cellblock/cellblock/sandbox/guest"
	"github.com/cellblock/cellblock/sandbox/guest/sudo"
)

func main() {
	if filepath.Base(os.Args[0]) == "sudo" {
		os.Exit(sudo.Main(os.Args[1:]))
	}
	if err := guest.Main(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "cellblock-guest:", err)
		os.Exit(127)
	}
}
