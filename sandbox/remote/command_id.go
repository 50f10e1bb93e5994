package remote

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A command's id begins with its time, in milliseconds and base 36. So the host can tell
// what became of a command without keeping a list of them.
const (
	idLength     = 16
	idTimeLength = 9
)

func newCommandID(now time.Time) string {
	return fmt.Sprintf("%0*s%s", idTimeLength, strconv.FormatInt(now.UnixMilli(), 36), strings.ToLower(rand.Text()[:idLength-idTimeLength]))
}

// CommandBegan gives the time in a command's id. The random ids of earlier releases read as
// times in the far future.
func CommandBegan(id string) (time.Time, bool) {
	if len(id) != idLength {
		return time.Time{}, false
	}
	milliseconds, err := strconv.ParseInt(id[:idTimeLength], 36, 64)
	return time.UnixMilli(milliseconds), err == nil
}
