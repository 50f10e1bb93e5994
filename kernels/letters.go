package kernels

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/cellblock/cellblock/kernels/machine"
)

// A gateway that stops leaves on disk what its absent clients have yet to read, as
// luggage. Otherwise a cell that ended while its notebook was away would never be answered.

func (m *Manager) lettersPath(id string) string { return filepath.Join(m.cfg.LettersDir, id+".json") }

// closeForStop is close for a gateway that stops. It takes the lock itself.
func (k *Kernel) closeForStop() (box machine.Machine) {
	bags := &luggage{Version: luggageVersion}
	k.mu.Lock()
	if k.phase != closed {
		if !k.m.inCluster() {
			bags.Letters = k.clients.TakeUnread()
		}
		box = k.closeLocked(errStopping)
	}
	k.mu.Unlock()
	if !bags.isEmpty() {
		data, err := json.Marshal(bags)
		if err = errors.Join(err, os.MkdirAll(k.m.cfg.LettersDir, 0o700), os.WriteFile(k.m.lettersPath(k.id), data, 0o600)); err != nil {
			k.m.cfg.Log.Warn("an absent client's messages are only in the history", "session", k.id, "error", err)
		}
	}
	return box
}

// takeLetters gives what closeForStop left, once.
func (m *Manager) takeLetters(id string) *luggage {
	file, err := os.Open(m.lettersPath(id))
	if err != nil {
		return &luggage{} // most sessions have none
	}
	defer os.Remove(file.Name())
	defer file.Close()
	bags, err := readLuggage(file)
	if err != nil {
		m.cfg.Log.Warn("an absent client's messages are only in the history", "session", id, "error", err)
		return &luggage{}
	}
	return bags
}
