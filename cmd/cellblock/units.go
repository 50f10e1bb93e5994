package main

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A byteSize reads as 512MiB, 1.5 GB or plain bytes. As in Docker, each unit is
// 1024 of the one before, with or without the i.
type byteSize int64

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?$`)

func (s *byteSize) Set(text string) error {
	parts := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return fmt.Errorf("%q is not a size, such as 512MiB or 4GiB", text)
	}
	size, _ := strconv.ParseFloat(parts[1], 64) // the pattern has checked it
	if parts[2] != "" {
		size *= float64(int64(1) << (10 * (1 + strings.Index("kmgt", parts[2]))))
	}
	if size > 1<<60 {
		return fmt.Errorf("the size %q is too large", text)
	}
	*s = byteSize(size)
	return nil
}

func (s *byteSize) String() string {
	size, units := int64(*s), []string{"", "KiB", "MiB", "GiB", "TiB"}
	for size != 0 && size%1024 == 0 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprint(size, units[0])
}

func (s *byteSize) Type() string                    { return "size" }
func (s *byteSize) UnmarshalText(text []byte) error { return s.Set(string(text)) }

// A duration reads as 90s, 10m, 1h30m or 30d. It is a struct so that a bare
// number in a config file is refused, and not taken for nanoseconds.
type duration struct{ time.Duration }

func (d *duration) Set(text string) error {
	spelled, scale := strings.ToLower(strings.ReplaceAll(text, " ", "")), time.Duration(1)
	if days, found := strings.CutSuffix(spelled, "d"); found {
		spelled, scale = days+"h", 24
	}
	parsed, err := time.ParseDuration(spelled)
	if err != nil || parsed < 0 || parsed > 1<<62/scale {
		return fmt.Errorf("%q is not a duration, such as 90s, 10m or 30d", text)
	}
	d.Duration = parsed * scale
	return nil
}

func (d *duration) Type() string                    { return "duration" }
func (d *duration) UnmarshalText(text []byte) error { return d.Set(string(text)) }
