package tenants

import (
	"encoding/hex"
	"strconv"
)

// PortSecret lets its holder into one opening of one port. It is no token, and is the same on every node.
func (r *Registry) PortSecret(session string, port uint16, salt string) string {
	return hex.EncodeToString(r.mac("port secret", session, strconv.Itoa(int(port)), salt)[:signatureBytes])
}

// Recognizes says that a text is a token of this gateway's, even one that has ended. Unlike Check it reads no file.
func (r *Registry) Recognizes(secret string) bool {
	_, isKnown := r.find(secret)
	return isKnown
}
