package notebooks

import "testing"

func TestLanguageInfoKeepsOnlyWhatIsValidAndSafe(t *testing.T) {
	for info, want := range map[string]string{
		`{"nbconvert_exporter":"python","name":"p","codemirror_mode":{"version":3}}`:             `{"codemirror_mode":{"version":3},"name":"p","nbconvert_exporter":"python"}`,
		`{"name":"p","mimetype":{},"codemirror_mode":1,"nbconvert_exporter":"planted.Exporter"}`: `{"name":"p"}`,
		`{"name":7}`: `{"name":"old"}`,
		`[]`:         `{"name":"old"}`,
	} {
		n := Notebook{Metadata: []byte(`{"language_info":{"name":"old"}}`)}
		if n.SetLanguageInfo([]byte(info)); string(n.Metadata) != `{"language_info":`+want+"}" {
			t.Errorf("%s is kept as %s", info, n.Metadata)
		}
	}
}
