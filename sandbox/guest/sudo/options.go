package sudo

import (
	"fmt"
	"strings"
)

// options are a command line of sudo's.
type options struct {
	user, group, dir     string
	keepsEnv, setsHome   bool
	keepsGroups          bool
	kept                 []string // the names of variables to keep
	isLogin, isShell     bool
	isBackground         bool
	lists, validates     bool
	forgets              bool
	wantsHelp, isVersion bool
	variables, command   []string
}

// An option has a letter, a long name, or both.
type option struct {
	letter     byte
	name       string
	takesValue bool
	apply      func(o *options, value string)
}

// No password is ever asked for, so the options about one have nothing to do.
func ignored(*options, string) {}

var known = []option{
	{'u', "user", true, func(o *options, value string) { o.user = value }},
	{'g', "group", true, func(o *options, value string) { o.group = value }},
	{'D', "chdir", true, func(o *options, value string) { o.dir = value }},
	{'E', "preserve-env", false, func(o *options, names string) {
		o.keepsEnv, o.kept = o.keepsEnv || names == "", append(o.kept, strings.Split(names, ",")...)
	}},
	{'H', "set-home", false, func(o *options, _ string) { o.setsHome = true }},
	{'P', "preserve-groups", false, func(o *options, _ string) { o.keepsGroups = true }},
	{'i', "login", false, func(o *options, _ string) { o.isLogin = true }},
	{'s', "shell", false, func(o *options, _ string) { o.isShell = true }},
	{'b', "background", false, func(o *options, _ string) { o.isBackground = true }},
	{'l', "list", false, func(o *options, _ string) { o.lists = true }},
	{'v', "validate", false, func(o *options, _ string) { o.validates = true }},
	{'k', "reset-timestamp", false, func(o *options, _ string) { o.forgets = true }},
	{'K', "remove-timestamp", false, func(o *options, _ string) { o.forgets = true }},
	{'h', "help", false, func(o *options, _ string) { o.wantsHelp = true }},
	{'V', "version", false, func(o *options, _ string) { o.isVersion = true }},
	{'p', "prompt", true, ignored},
	{'n', "non-interactive", false, ignored},
	{'S', "stdin", false, ignored},
	{'A', "askpass", false, ignored},
	{'B', "bell", false, ignored},
	{'N', "no-update", false, ignored},
}

func parse(args []string) (o options, err error) {
	for len(args) > 0 {
		word := args[0]
		name, _, hasValue := strings.Cut(word, "=")
		switch {
		case word == "--":
			o.command = args[1:]
			return o, nil
		case strings.HasPrefix(word, "--"):
			args, err = o.takeLong(args)
		case strings.HasPrefix(word, "-") && word != "-":
			args, err = o.takeLetters(args)
		case hasValue && name != "" && !strings.Contains(name, "/"):
			o.variables, args = append(o.variables, word), args[1:]
		default:
			o.command = args
			return o, nil
		}
		if err != nil {
			return o, err
		}
	}
	return o, nil
}

func (o *options) takeLong(args []string) (rest []string, err error) {
	name, value, hasValue := strings.Cut(args[0][2:], "=")
	for _, option := range known {
		if option.name == name {
			return o.take(option, value, hasValue, args)
		}
	}
	return nil, fmt.Errorf("this sudo has no option --%.40s", name)
}

func (o *options) takeLetters(args []string) (rest []string, err error) {
letters:
	for i := 1; i < len(args[0]); i++ {
		for _, option := range known {
			if option.letter != args[0][i] {
				continue
			}
			if option.takesValue {
				return o.take(option, args[0][i+1:], i+1 < len(args[0]), args)
			}
			option.apply(o, "")
			continue letters
		}
		return nil, fmt.Errorf("this sudo has no option -%c", args[0][i])
	}
	return args[1:], nil
}

// take applies the option of the first word, whose value may be the second.
func (o *options) take(option option, value string, hasValue bool, args []string) (rest []string, err error) {
	if rest = args[1:]; option.takesValue && !hasValue {
		if len(rest) == 0 {
			return nil, fmt.Errorf("%s needs a value", args[0])
		}
		value, rest = rest[0], rest[1:]
	}
	option.apply(o, value)
	return rest, nil
}
