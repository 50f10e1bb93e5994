package sudo

import (
	"math/rand/v2"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for line, want := range map[string]options{
		"-nHu ada ls -u":                     {user: "ada", setsHome: true, command: []string{"ls", "-u"}},
		"-uada --group=staff --chdir /x a=b": {user: "ada", group: "staff", dir: "/x", variables: []string{"a=b"}},
		"A=1 -S -p ask -i -- B=2":            {isLogin: true, variables: []string{"A=1"}, command: []string{"B=2"}},
		"--preserve-env=A,B ./x=y":           {kept: []string{"A", "B"}, command: []string{"./x=y"}},
	} {
		if got, err := parse(strings.Fields(line)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %+v, %v", line, got, err)
		}
	}
	for line, want := range map[string]string{"-nu": "-nu needs a value", "-e x": "no option -e", "--edit": "no option --edit"} {
		if _, err := parse(strings.Fields(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %s", line, err, want)
		}
	}
}

func TestACommandIsNeverTakenForOptions(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) (words []string) {
		for range random.IntN(5) {
			words = append(words, strings.Fields(from[random.IntN(len(from))])...)
		}
		return words
	}
	for range 2000 {
		command := append([]string{"run"}, pick("-u", "--", "A=1", "-E", "x", "--nonsense")...)
		line := append(pick("-E", "-nS", "-u run", "-gx", "--user=-", "--prompt --", "A=", "-Hi"), command...)
		if got, err := parse(line); err != nil || !slices.Equal(got.command, command) {
			t.Fatalf("%q gives %q, %v", line, got.command, err)
		}
	}
}

func TestAShellGetsTheSameWords(t *testing.T) {
	random, letters, words := rand.New(rand.NewPCG(1, 2)), []rune("a1 \t\n'\"\\`;&|<>()*?[]{}#~!=é"), make([]string, 300)
	for i := range words {
		for range random.IntN(6) {
			words[i] += string(letters[random.IntN(len(letters))])
		}
	}
	got, err := exec.CommandContext(t.Context(), "sh", "-c", forShell(append([]string{"printf", `%s\0`}, words...))).Output()
	if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(got) != want {
		t.Errorf("the shell got %q, %v; want %q", got, err, want)
	}
}
