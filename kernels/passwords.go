package kernels

import "github.com/cellblock/cellblock/session"

// Passwords are never stored. The guest remembers them, and tells each gateway that attaches.

// hidePassword masks from now on what was just typed.
func (k *Kernel) hidePassword(typed string) {
	k.journal.recorder.Hide(typed)
	k.record.HasPasswords = true
	k.commit()
}

// learnPasswords takes those of a guest's greeting.
func (k *Kernel) learnPasswords(remembered []string) {
	for _, typed := range remembered {
		k.journal.recorder.Hide(typed)
	}
	k.record.HasPasswords, k.journal.lacksPasswords = len(remembered) > 0, false
}

// maskable gives code that the recorder can mask. While there are passwords that it
// has not been told, that is none of it.
func (k *Kernel) maskable(code string) string {
	if k.journal.lacksPasswords {
		return session.Mask
	}
	return code
}
