package sudo

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// RootHome is root's home folder, and SystemPath is where its own programs are.
const (
	RootHome   = "/root"
	SystemPath = "/usr/local/sbin:/usr/sbin:/sbin"
	userHome   = "/home/user"
)

// keptVariables pass without -E. They describe the terminal and the language, or lead to the network.
const keptVariables = "PATH TERM COLORTERM LS_COLORS DISPLAY TZ LANG LANGUAGE DEBIAN_FRONTEND " +
	"SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO AWS_CA_BUNDLE CONDA_SSL_VERIFY NODE_EXTRA_CA_CERTS"

// ForRoot changes what a session's environment says of the user. Root takes no program from the
// user's home, where code could plant one, and packages ask nothing, since a cell can't answer.
func ForRoot(env map[string]string) {
	for name, values := range map[string][2]string{"HOME": {userHome, RootHome}, "USER": {"user", "root"}, "LOGNAME": {"user", "root"}} {
		if env[name] == values[0] {
			env[name] = values[1]
		}
	}
	var path []string
	for dir := range strings.SplitSeq(cmp.Or(env["PATH"], "/usr/local/bin:/usr/bin:/bin")+":"+SystemPath, ":") {
		if dir != "" && !strings.HasPrefix(dir, userHome+"/") && !slices.Contains(path, dir) {
			path = append(path, dir)
		}
	}
	env["PATH"], env["DEBIAN_FRONTEND"] = strings.Join(path, ":"), cmp.Or(env["DEBIAN_FRONTEND"], "noninteractive")
}

// environment is what the command gets, given sudo's own.
func (o options) environment(own []string, caller, target account) map[string]string {
	env, kept := map[string]string{}, append(strings.Fields(keptVariables), o.kept...)
	for _, variable := range own {
		if name, value, _ := strings.Cut(variable, "="); o.keepsEnv || slices.Contains(kept, name) || strings.HasPrefix(name, "LC_") {
			env[name] = value
		}
	}
	home := env["HOME"]
	if home == "" || o.setsHome || o.isLogin {
		home = target.home
	}
	if target.uid == 0 {
		ForRoot(env)
	}
	env["HOME"], env["USER"], env["LOGNAME"], env["SHELL"] = home, target.name, target.name, cmp.Or(env["SHELL"], target.shell)
	env["SUDO_USER"], env["SUDO_UID"], env["SUDO_GID"] = caller.name, strconv.Itoa(caller.uid), strconv.Itoa(caller.gid)
	env["SUDO_COMMAND"] = strings.Join(o.command, " ")
	env["SUDO_COMMAND"] = env["SUDO_COMMAND"][:min(len(env["SUDO_COMMAND"]), 4096)]
	for _, variable := range o.variables {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	return env
}

// forShell joins a command for a shell's -c. As with any sudo, the shell still expands variables.
func forShell(command []string) string {
	var script []byte
	for _, word := range command {
		if word == "" {
			script = append(script, "''"...)
		}
		for _, b := range []byte(word) {
			switch isPlain := b == '$' || b == '_' || b == '-' || b >= 0x80 || ('0' <= b && b <= '9') || ('a' <= b|0x20 && b|0x20 <= 'z'); {
			case isPlain:
				script = append(script, b)
			case b == '\n':
				script = append(script, "'\n'"...)
			default:
				script = append(script, '\\', b)
			}
		}
		script = append(script, ' ')
	}
	return string(script)
}
