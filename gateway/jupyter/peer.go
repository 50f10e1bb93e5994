package jupyter

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/internal/wire"
)

const (
	// relayLimit is the largest message that Jupyter Server's relay survives.
	relayLimit = 10<<20 - 1024
	// binaryHeader announces a Tornado client that does read binary frames.
	binaryHeader = "X-Cellblock-Binary"
)

// A peer is the framing of one client, and what that client would choke on.
type peer struct {
	isV1 bool
	// isRelay marks Jupyter Server in its role as a client of a gateway.
	isRelay bool
	// judgesByMessages is set for a client without a session_id, which is taken
	// to read binary frames only if its messages look like a library's.
	judgesByMessages bool
	readsBinary      atomic.Bool

	// The writer's own.
	pieces      [][]byte
	warnedAbout string
}

func newPeer(r *http.Request, subprotocol string) *peer {
	p := &peer{isV1: subprotocol == wire.ProtocolV1}
	isCapable := p.isV1 || r.Header.Get(binaryHeader) != ""
	p.isRelay = !isCapable && strings.HasPrefix(r.UserAgent(), "Tornado/")
	p.judgesByMessages = !isCapable && !p.isRelay && r.URL.Query().Get("session_id") == ""
	p.readsBinary.Store(!p.isRelay && !p.judgesByMessages)
	return p
}

func (p *peer) decode(frame []byte) (*wire.Message, error) {
	if p.isV1 {
		return wire.DecodeV1(frame)
	}
	m, err := wire.DecodeDefault(frame)
	if err == nil && p.judgesByMessages {
		p.readsBinary.Store(!m.IsHandmade)
	}
	return m, err
}

// encode writes a message, or what must stand in for it.
func (p *peer) encode(m *wire.Message, write func(kind int, pieces [][]byte) error) error {
	for _, fitted := range p.fit(m) {
		isBinary := true
		if p.isV1 {
			p.pieces = wire.FrameV1(p.pieces[:0], fitted)
		} else {
			p.pieces, isBinary = wire.FrameDefault(p.pieces[:0], fitted)
		}
		kind := websocket.TextMessage
		if isBinary {
			kind = websocket.BinaryMessage
		}
		err := write(kind, p.pieces)
		if clear(p.pieces); err != nil { // or they would keep the message alive
			return err
		}
	}
	return nil
}

func (p *peer) fit(m *wire.Message) []*wire.Message {
	var notices []*wire.Message
	if len(m.Buffers) > 0 && !p.readsBinary.Load() {
		if p.warnedAbout != m.ParentID {
			p.warnedAbout = m.ParentID
			notices = append(notices, wire.Notice(m.Session, m.Parent,
				"Binary data, such as an image widget's, was left out, because this client can't read binary WebSocket frames."))
		}
		m = withoutBuffers(m)
	}
	// The id and type are written twice.
	if !p.isRelay || m.Size()+len(m.Header) <= relayLimit {
		return append(notices, m)
	}
	text := fmt.Sprintf("A %.40s message of %.1f MiB was left out, because JupyterLab's server drops its connection at 10 MiB.", m.Type, float64(m.Size())/(1<<20))
	if m.Channel == wire.IOPub {
		return append(notices, wire.Notice(m.Session, m.Parent, text+" Outputs are whole in the session's history."))
	}
	brief := *m
	brief.Metadata = []byte("{}")
	brief.Content = wire.Edit(nil, map[string]any{
		"status": "error", "ename": "MessageTooLarge", "evalue": text, "traceback": []string{text},
		"prompt": "", "password": string(wire.Field(m.Content, "password")) == "true", // in case it asks for input
	})
	return append(notices, &brief)
}

// withoutBuffers also clears ipywidgets' list of them, so the widget still appears.
func withoutBuffers(m *wire.Message) *wire.Message {
	plain := *m
	plain.Buffers = nil
	if data := wire.Field(m.Content, "data"); wire.Field(data, "buffer_paths") != nil {
		plain.Content = wire.Edit(m.Content, map[string]any{"data": wire.Edit(data, map[string]any{"buffer_paths": []string{}})})
	}
	return &plain
}
