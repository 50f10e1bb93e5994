package agent

import (
	"slices"
	"strings"

	"github.com/cellblock/cellblock/client"
)

var warningTexts = map[string]string{
	"subprocess":      "starts other programs",
	"network":         "uses the network",
	"dynamic_code":    "runs code made at run time",
	"native_code":     "calls native code",
	"deserialization": "loads data that can run code",
	"deletion":        "deletes a folder tree",
}

// suspectModules count when imported, and suspectCalls when called.
var (
	suspectModules = map[string]string{
		"subprocess": "subprocess", "pty": "subprocess", "ctypes": "native_code", "cffi": "native_code",
		"socket": "network", "requests": "network", "httpx": "network", "aiohttp": "network", "urllib3": "network",
		"urllib.request": "network", "http.client": "network", "ftplib": "network", "smtplib": "network", "paramiko": "network",
	}
	suspectCalls = map[string]string{
		"eval": "dynamic_code", "exec": "dynamic_code", "__import__": "dynamic_code", "importlib.import_module": "dynamic_code",
		"os.system": "subprocess", "os.popen": "subprocess", "os.fork": "subprocess", "os.execv": "subprocess", "os.execvp": "subprocess",
		"os.posix_spawn": "subprocess", "subprocess.run": "subprocess", "subprocess.Popen": "subprocess",
		"subprocess.call": "subprocess", "subprocess.check_call": "subprocess", "subprocess.check_output": "subprocess",
		"socket.socket": "network", "socket.create_connection": "network", "requests.get": "network", "requests.post": "network",
		"pickle.load": "deserialization", "pickle.loads": "deserialization", "marshal.loads": "deserialization",
		"shutil.rmtree": "deletion",
	}
	shellMagics = []string{"%%bash", "%%sh", "%%script", "%pip", "%conda", "%system", "%sx"}
)

// findWarnings reads Python in one pass, past comments and strings. It gives
// the first line of each kind. A warning blocks nothing, and code can easily avoid
// it: the sandbox is the boundary.
func findWarnings(code string) []client.Warning {
	warnings, line := []client.Warning{}, 1
	warn := func(kind, what string) {
		if kind != "" && !slices.ContainsFunc(warnings, func(w client.Warning) bool { return w.Kind == kind }) {
			warnings = append(warnings, client.Warning{Kind: kind, Line: line, Message: what + " " + warningTexts[kind]})
		}
	}
	startsStatement, isImport, previous := true, false, ""
	for rest := code; rest != ""; {
		token := nextToken(rest)
		rest = rest[len(token):]
		switch first := token[0]; {
		case first == ' ' || first == '\t':
			continue
		case first == '\n' || first == ';':
			isImport = false
		case startsStatement && first == '!' && !strings.HasPrefix(rest, "="):
			warn("subprocess", "a line that begins with !")
		case startsStatement && slices.Contains(shellMagics, token):
			warn("subprocess", token)
		case token == "import" || token == "from":
			isImport = startsStatement || (token == "import" && previous == ":")
		case isImport && previous != "as":
			top, _, _ := strings.Cut(token, ".")
			warn(suspectModules[token], token)
			warn(suspectModules[top], top)
		case strings.HasPrefix(rest, "(") && previous != "def":
			warn(suspectCalls[token], token)
		}
		line += strings.Count(token, "\n")
		startsStatement, previous = token == "\n" || token == ";", token
	}
	return warnings
}

// nextToken returns a comment, a string, a dotted name, a magic or one byte.
func nextToken(code string) string {
	end := 1
	switch first := code[0]; {
	case first == '#':
		comment, _, _ := strings.Cut(code, "\n")
		return comment
	case first == '"' || first == '\'':
		closer := code[:1]
		if strings.HasPrefix(code, `"""`) || strings.HasPrefix(code, "'''") {
			closer = code[:3]
		}
		for end = len(closer); end < len(code); end++ {
			switch {
			case code[end] == '\\':
				end++
			case code[end] == '\n' && len(closer) == 1:
				return code[:end]
			case strings.HasPrefix(code[end:], closer):
				return code[:end+len(closer)]
			}
		}
		return code
	case first == '%' || isNamePart(first):
		if strings.HasPrefix(code, "%%") {
			end++
		}
		for end < len(code) && isNamePart(code[end]) {
			end++
		}
	}
	return code[:end]
}

func isNamePart(b byte) bool {
	return b == '_' || b == '.' || b >= 0x80 || (b >= '0' && b <= '9') || (b|0x20 >= 'a' && b|0x20 <= 'z')
}
