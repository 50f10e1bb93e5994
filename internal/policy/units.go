package policy

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A Size is a number of bytes. It reads from 512MiB, 1.5 GB or a plain number. As
// in Docker, each unit is 1024 of the one before, with or without the i.
type Size int64

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?$`)

// Set reads a size as a person types it.
func (s *Size) Set(text string) error {
	parts := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(strings.ReplaceAll(text, "_", ""))))
	if parts == nil {
		return fmt.Errorf("%.40q is not a size, such as 512MiB or 4GiB", text)
	}
	size, _ := strconv.ParseFloat(parts[1], 64) // the pattern has checked it
	if parts[2] != "" {
		size *= float64(int64(1) << (10 * (1 + strings.Index("kmgt", parts[2]))))
	}
	if size > 1<<52 {
		return fmt.Errorf("the size %.40q is too large", text)
	}
	*s = Size(size)
	return nil
}

// String is exact, and Set reads it back.
func (s Size) String() string {
	size, units := int64(s), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for size != 0 && size%1024 == 0 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprint(size, " ", units[0])
}

// Type names the value in a flag's help.
func (s *Size) Type() string { return "size" }

// Kind names the value in a config file's errors.
func (s *Size) Kind() string { return `a size, such as "512MiB"` }

// UnmarshalText is Set.
func (s *Size) UnmarshalText(text []byte) error { return s.Set(string(text)) }

// UnmarshalJSON takes a number or a string.
func (s *Size) UnmarshalJSON(raw []byte) error { return setFromJSON(raw, s.Set) }

// Seconds is a length of time. It reads from 90s, 10m, 1h30m, 30d or a plain number.
type Seconds float64

const maxSeconds = 100 * 365 * 24 * 3600

// Set reads a length of time as a person types it.
func (s *Seconds) Set(text string) error {
	spelled, scale := strings.ToLower(strings.ReplaceAll(strings.TrimSpace(text), " ", "")), 1.0
	seconds, err := strconv.ParseFloat(spelled, 64)
	if err != nil {
		if days, found := strings.CutSuffix(spelled, "d"); found {
			spelled, scale = days+"h", 24
		}
		var parsed time.Duration
		parsed, err = time.ParseDuration(spelled)
		seconds = parsed.Seconds() * scale
	}
	if err != nil || !(seconds >= 0 && seconds <= maxSeconds) {
		return fmt.Errorf("%.40q is not a length of time, such as 90s, 10m or 30d", text)
	}
	*s = Seconds(seconds)
	return nil
}

// Duration is the same length of time.
func (s Seconds) Duration() time.Duration {
	return time.Duration(math.Round(float64(s) * float64(time.Second)))
}

// String is read back by Set.
func (s Seconds) String() string {
	text := strings.Replace(s.Duration().String(), "m0s", "m", 1)
	return strings.Replace(text, "h0m", "h", 1)
}

// Type names the value in a flag's help.
func (s *Seconds) Type() string { return "duration" }

// Kind names the value in a config file's errors.
func (s *Seconds) Kind() string { return `a length of time, such as "10m"` }

// UnmarshalText is Set.
func (s *Seconds) UnmarshalText(text []byte) error { return s.Set(string(text)) }

// UnmarshalJSON takes a number or a string.
func (s *Seconds) UnmarshalJSON(raw []byte) error { return setFromJSON(raw, s.Set) }

func setFromJSON(raw []byte, set func(string) error) error {
	text := string(raw)
	if text == "null" {
		return nil
	}
	if raw[0] == '"' {
		if err := json.Unmarshal(raw, &text); err != nil {
			return err
		}
	}
	return set(text)
}
