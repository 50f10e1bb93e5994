package guest

import (
	"fmt"
	"testing"
)

func TestOnlyWhatLoopbackReachesIsListening(t *testing.T) {
	table := "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n"
	for i, socket := range []struct{ address, state string }{
		{"0100007F:0001", "0A"}, {"00000000:0002", "0A"}, {"00000000000000000000000001000000:0003", "0A"},
		{"00000000000000000000000000000000:0004", "0A"}, {"0000000000000000FFFF00000100007F:0005", "0A"},
		{"0100007F:0006", "01"}, {"0100807F:01BB", "0A"}, {"0100007F:10000", "0A"}, {"01007F:0007", "0A"}, {":", "0A"},
	} {
		table += fmt.Sprintf("%d: %s 00000000:0000 %s 0:0 0:0 0 1000 0 %d 1\n", i, socket.address, socket.state, 70+i)
	}
	if got, want := fmt.Sprint(parseListeners(table+"cut short")), "[{1 70} {2 71} {3 72} {4 73} {5 74}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
