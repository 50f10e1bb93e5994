package web

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/apibody"
	"github.com/cellblock/cellblock/internal/budget"
)

func TestABodyIsReadHoweverItWasSaved(t *testing.T) {
	const plain = "{\"code\": \"'é'\"}\r\n"
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(plain)
	for _, saved := range []string{plain, "\uFEFF" + plain, little, big} {
		var body apibody.Execute
		r := &Request{Request: httptest.NewRequest(http.MethodPost, "/", strings.NewReader(saved))}
		w := &response{ResponseWriter: httptest.NewRecorder(), hold: budget.New(1<<20, time.Minute).Open(t.Context(), "")}
		if err := ReadJSON(w, r, &body); err != nil || *body.Code != "'é'" {
			t.Errorf("%q gave %+v: %v", saved, body, err)
		}
	}
}

func TestAFieldOfTheWrongTypeHasItsNameInTheJSON(t *testing.T) {
	for sent, want := range map[string]string{`{"code": 1}`: `"code"`, `{"timeout": "1"}`: `"timeout"`, `{"network": {"allow": 1}}`: `"network.allow"`} {
		var body struct {
			apibody.Execute
			client.CreateOptions
		}
		if err := DecodeJSON([]byte(sent), &body, true); err == nil || !strings.Contains(err.Error(), "the field "+want) {
			t.Errorf("%s gave %v", sent, err)
		}
	}
}
