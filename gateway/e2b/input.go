package e2b

import (
	"encoding/binary"
	"errors"
	"io"
	"mime"
	"net/http"
	"time"

	"github.com/cellblock/cellblock/gateway/web"
)

// inputPatience is how long a stream of input may be silent. The SDKs send a keepalive every 50 seconds.
const inputPatience = 3 * time.Minute

// An inputMessage names the command, or has input for it, or is a keepalive.
type inputMessage struct {
	Start *processRequest `json:"start"`
	Data  *processRequest `json:"data"`
}

// streamInput feeds one command from a stream of messages. Its end leaves the command's input open.
func streamInput(w http.ResponseWriter, c *call) error {
	if given, _, _ := mime.ParseMediaType(c.Header.Get("Content-Type")); given != streamType {
		return web.Errorf(http.StatusUnsupportedMediaType, "this call takes %s, not %.80q", streamType, given)
	}
	client, release, err := c.k.Remote(c.Context())
	if err != nil {
		return err
	}
	defer release()
	for id := ""; ; {
		var message inputMessage
		switch err := readInput(w, c.Body, &message); {
		case errors.Is(err, io.EOF):
			_, _ = openStream(w, streamType).Write(append(envelope(0, object{}), envelope(endOfStream, object{})...)) // the client may have left
			return nil
		case err != nil:
			return err
		case message.Start != nil:
			command, err := message.Start.find(c, client)
			if id = command.ID; err == nil {
				err = c.caller().CheckInput(client, id)
			}
			if err != nil {
				return err
			}
		case message.Data != nil && id == "":
			return web.Errorf(http.StatusBadRequest, "a stream of input must first name its command")
		case message.Data != nil:
			if err := client.Input(c.Context(), id, message.Data.input(), false); err != nil {
				return err
			}
		}
	}
}

// readInput gives io.EOF only between messages.
func readInput(w http.ResponseWriter, body io.Reader, message *inputMessage) error {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(inputPatience))
	defer func() { _ = control.SetReadDeadline(time.Time{}) }()
	var prefix [prefixBytes]byte
	if _, err := io.ReadFull(body, prefix[:]); err == io.EOF {
		return err
	} else if err != nil {
		return badInput(err)
	}
	size := int64(binary.BigEndian.Uint32(prefix[1:]))
	if prefix[0] != 0 || size > maxMessageBytes {
		return web.Errorf(http.StatusBadRequest, "a message must be uncompressed, and have at most %d MiB as JSON; send the input in pieces of 1 MiB", maxMessageBytes>>20)
	}
	data, err := io.ReadAll(io.LimitReader(body, size))
	if err != nil {
		return badInput(err)
	} else if int64(len(data)) < size {
		return badInput(io.ErrUnexpectedEOF)
	}
	return web.DecodeJSON(data, message, false)
}

func badInput(err error) error {
	return web.Errorf(http.StatusBadRequest, "the stream of input is cut short or has stalled: %.200v", err)
}

// writeInputError answers at once, while the client may still be sending.
func writeInputError(w http.ResponseWriter, err error) {
	web.LeaveBody(w)
	writeStreamError(w, err)
}
