package link

import (
	"strconv"
	"strings"
)

const maxSearchedBytes = 64 << 10

// usualPorts are those of URL schemes, and of the programs that are named after a protocol.
var usualPorts = map[string]uint16{
	"http": 80, "https": 443, "ws": 80, "wss": 443, "ssh": 22, "scp": 22, "sftp": 22, "ftp": 21, "git": 9418, "postgres": 5432,
	"postgresql": 5432, "psql": 5432, "mysql": 3306, "redis": 6379, "rediss": 6379, "redis-cli": 6379, "mongodb": 27017,
}

// PortNamedWith finds the port that a command line or some code means for a host, or gives 0. A look-up
// has no port, and a refused name is never connected to, so a hint has nothing else to go by.
func PortNamedWith(host, text string) uint16 {
	text = strings.ToLower(text[:min(len(text), maxSearchedBytes)])
	for line := range strings.Lines(text) {
		words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n\x00'\",=()[]!;", r) })
		for i, word := range words {
			scheme, address, isURL := strings.Cut(word, "://")
			if !isURL {
				scheme, address = "", word
			}
			address, _, _ = strings.Cut(address, "/")
			name, port, _ := strings.Cut(address[strings.LastIndex(address, "@")+1:], ":")
			switch {
			case name != host:
			case asPort(port) != 0:
				return asPort(port)
			case isURL:
				scheme, _, _ = strings.Cut(scheme, "+")
				return usualPorts[scheme]
			default:
				return portAmong(words, i)
			}
		}
	}
	return 0
}

// portAmong looks at the words around a bare host.
func portAmong(words []string, host int) uint16 {
	if host+1 < len(words) && asPort(words[host+1]) != 0 {
		return asPort(words[host+1])
	}
	for i, word := range words[1:] {
		if flag := strings.TrimLeft(words[i], "-"); (flag == "port" || words[i] == "-p") && asPort(word) != 0 {
			return asPort(word)
		}
	}
	return usualPorts[words[0][strings.LastIndex(words[0], "/")+1:]]
}

func asPort(text string) uint16 {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return uint16(port)
}
