package differential_test

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
)

// A difference is an entry of differences.toml.
type difference struct {
	Program, Reason string
	// Ipykernel is the major version that it holds for, or 0 for all.
	Ipykernel int
	// Cellblock and Stock are the lines of the transcript that only that side has.
	Cellblock, Stock string
}

func readDifferences(t *testing.T) []difference {
	t.Helper()
	file, err := os.Open("differences.toml")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	var list struct{ Difference []difference }
	if err := toml.NewDecoder(file).DisallowUnknownFields().Decode(&list); err != nil {
		t.Fatal(err)
	}
	return list.Difference
}

// compare checks that two transcripts differ by just what is listed.
func compare(cellblock, stock []string, listed difference) error {
	ours, oursShared := without(cellblock, stock)
	theirs, theirsShared := without(stock, cellblock)
	found := fmt.Sprintf("cellblock = '''\n%.6000s'''\nstock = '''\n%.6000s'''", ours, theirs)
	switch isListed := listed.Program != ""; {
	case isListed && ours == "" && theirs == "":
		return errors.New("the listed difference has gone")
	case isListed && (ours != listed.Cellblock || theirs != listed.Stock):
		return fmt.Errorf("the kernels differ, but not as listed:\n%s", found)
	case !isListed && ours+theirs != "":
		return fmt.Errorf("the kernels differ:\n%s", found)
	}
	for i := range oursShared {
		if oursShared[i] != theirsShared[i] {
			return fmt.Errorf("the order differs: Cellblock has %.200q where the stock kernel has %.200q", oursShared[i], theirsShared[i])
		}
	}
	return nil
}

// without gives the text of the lines that others lacks, and the remaining lines.
func without(lines, others []string) (only string, shared []string) {
	counts := map[string]int{}
	for _, line := range others {
		counts[line]++
	}
	var text strings.Builder
	for _, line := range lines {
		if counts[line]--; counts[line] >= 0 {
			shared = append(shared, line)
		} else {
			text.WriteString(line + "\n")
		}
	}
	return text.String(), shared
}

var (
	// trouble is how a mistake in a program would show, on both sides alike.
	trouble = regexp.MustCompile(`^\S+ (stderr:|error\.|\w+_reply\S*\.status: (error|abort)|stdout: .*(Traceback|: not found|command not found))`)
	// routine is what a kernel says even of an empty cell.
	routine = regexp.MustCompile(`^\S+ (status\.|execute_input\.|execute_reply(\(metadata\)|\.status|\.execution_count|\.\w+: =(\[\]|\{\})$))`)
)

// checkMeaning makes sure that a program did on the stock kernel what it was written to do.
func checkMeaning(r *run) (err error) {
	for i, t := range r.turns {
		lines := r.linesOf(fmt.Sprint(i+1), t)
		lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, " execute_input.") })
		if at := slices.IndexFunc(lines, trouble.MatchString); at >= 0 && t.shows == nil {
			err = errors.Join(err, fmt.Errorf("the stock kernel gave %.200q, and the cell doesn't say what it shows", lines[at]))
		}
		for _, text := range t.shows {
			if !strings.Contains(strings.Join(lines, "\n"), text) {
				err = errors.Join(err, fmt.Errorf("cell %d doesn't show %q on the stock kernel", i+1, text))
			}
		}
		if len(t.answers) > 0 || t.isInterrupted != t.isSignaled {
			err = errors.Join(err, fmt.Errorf("cell %d ended on the stock kernel before its input or its interrupt", i+1))
		}
	}
	if !slices.ContainsFunc(r.transcript(), func(line string) bool { return !routine.MatchString(line) }) {
		err = errors.Join(err, errors.New("the program shows nothing on the stock kernel"))
	}
	return err
}
