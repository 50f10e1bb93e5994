package mcp

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestReadingOnGivesEachLineOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		var content, want, got strings.Builder
		for number := range 1 + random.IntN(60) {
			line := strings.Repeat("é", []int{0, 3, maxLineBytes / 2, 40_000}[random.IntN(4)])
			if fmt.Fprintf(&want, "%d\t%s", number+1, line[:min(len(line), maxLineBytes)]); len(line) > maxLineBytes {
				fmt.Fprintf(&want, "[… the line goes on: read it with offset %d]", content.Len()+maxLineBytes)
			}
			want.WriteString("\n")
			content.WriteString(line + []string{"\n", "\r\n"}[random.IntN(2)])
		}
		for next, count := 1, random.IntN(30); next > 0; {
			answer, err := readLines(strings.NewReader(content.String()), next, count)
			if err != nil || answer.text.Len() > maxTextBytes {
				t.Fatalf("from line %d: %v, or too much", next, err)
			}
			lines, rest, _ := strings.Cut(answer.text.String(), "\n[The file goes on: read it from line ")
			got.WriteString(lines + "\n")
			next = 0
			_, _ = fmt.Sscanf(rest, "%d", &next) // the last piece has none
		}
		if got.String() != want.String() {
			t.Fatalf("got %.300q, want %.300q", got.String(), want.String())
		}
	}
	if _, err := readLines(strings.NewReader("a\nb"), 3, 0); err == nil || !strings.Contains(err.Error(), "has 2") {
		t.Errorf("a line past the end gave %v", err)
	}
}
