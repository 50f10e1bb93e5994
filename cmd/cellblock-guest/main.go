// Command cellblock-guest is process 1 of every sandbox.
package main

import (
	"fmt"
	"os"

	"github.com/cellblock/cellblock/sandbox/guest"
)

func main() {
	if err := guest.Main(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "cellblock-guest:", err)
		os.Exit(127)
	}
}
