package link

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestPortNamedWith(t *testing.T) {
	for text, want := range map[string]uint16{
		"curl -s http://db.test:8080/a?b=1": 8080, "curl\x00HTTPS://DB.test/\x00": 443, "engine('postgresql+psycopg://me:pw@db.test/x')": 5432,
		"nc db.test 25": 25, "/usr/bin/psql -h db.test": 5432, "ssh -p 2222 me@db.test": 2222, `connect(host="db.test", port=3307)`: 3307,
		"get('http://a.test:1')\r\ncreate_connection(('db.test', 7))": 7, "ping db.test": 0, "curl http://xdb.test:1": 0, "db.test:99999": 0, "": 0,
	} {
		if got := PortNamedWith("db.test", text); got != want {
			t.Errorf("%q gives %d, want %d", text, got, want)
		}
	}
	random, pieces := rand.New(rand.NewPCG(1, 2)), []string{" ", "\n", "://", ":", "@", "/", "-p", "port", "=", "(", "80", "ssh", "other.test"}
	for range 2000 {
		noise, port := "", uint16(1+random.IntN(65535))
		for range random.IntN(12) {
			noise += pieces[random.IntN(len(pieces))]
		}
		if text := fmt.Sprintf("%s db.test:%d %[1]s", noise, port); PortNamedWith("db.test", text) != port || PortNamedWith("db.test", noise) != 0 {
			t.Fatalf("%q gives %d", text, PortNamedWith("db.test", text))
		}
	}
}
