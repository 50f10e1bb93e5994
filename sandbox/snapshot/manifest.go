package snapshot

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	formatVersion    = 2
	maxMetaBytes     = 1 << 20
	maxManifestBytes = 32 << 20
)

type form string

const (
	formPlain  form = "plain"
	formKept   form = "kept" // plain for good; only version 1 has it
	formPacked form = "packed"
)

type manifest struct {
	Version       int       `json:"version"`
	ID            string    `json:"id"`
	Created       time.Time `json:"created"`
	Base          string    `json:"base,omitempty"` // only version 1 has one
	Family        string    `json:"family,omitempty"`
	Meta          []byte    `json:"meta,omitempty"` // as bytes, so that it comes back exactly
	Form          form      `json:"form"`
	Files         []file    `json:"files"` // sorted by name
	AttachmentLen int64     `json:"attachment_size"`
	AttachmentSum uint32    `json:"attachment_sum"`
	// Layers are mapped by a restore. BaseLayers have the pages that records point to, or will.
	Layers     []storedLayer `json:"layers,omitempty"`
	BaseLayers []storedLayer `json:"base_layers,omitempty"`

	encodedLen int64
}

// file describes one of runsc's files. Each list has an item per segment.
type file struct {
	Name       string   `json:"name"`
	Size       int64    `json:"size"`
	Sums       []uint32 `json:"sums"`
	RecordEnds []int64  `json:"record_ends,omitempty"`
	RecordSums []uint32 `json:"record_sums,omitempty"`
}

// recordStart is where record i begins in the packed file.
func (f file) recordStart(i int) int64 {
	if i == 0 {
		return 0
	}
	return f.RecordEnds[i-1]
}

func (f file) packedSize() int64 { return f.recordStart(len(f.RecordEnds)) }

func (m *manifest) allLayers() []storedLayer { return slices.Concat(m.Layers, m.BaseLayers) }

func (m *manifest) plainBytes() (total int64) {
	for _, f := range m.Files {
		total += f.Size
	}
	return total
}

func (m *manifest) storedBytes() int64 {
	total := m.encodedLen + m.AttachmentLen
	if m.Form != formPacked {
		return total + m.plainBytes()
	}
	for _, f := range m.Files {
		total += f.packedSize()
	}
	return total
}

func sumLine(body []byte) []byte { return fmt.Appendf(nil, "%08x\n", checksum(body)) }

func (m *manifest) write(path string) error {
	body, err := json.Marshal(m)
	if err != nil {
		return err
	}
	data := append(sumLine(body), body...)
	m.encodedLen = int64(len(data))
	return writeDurably(path, data)
}

func readManifest(dir, id string) (*manifest, error) {
	f, err := os.Open(filepath.Join(dir, manifestName))
	if err != nil {
		return nil, readError(manifestName, err)
	}
	defer closeRead(f)
	data, err := io.ReadAll(io.LimitReader(f, maxManifestBytes))
	if err != nil {
		return nil, readError(manifestName, err)
	}
	_, body, _ := bytes.Cut(data, []byte("\n"))
	if !bytes.HasPrefix(data, sumLine(body)) {
		return nil, damaged("the manifest fails its checksum")
	}
	// The version is read alone: a newer one may have changed any other field.
	var head struct{ Version int }
	if json.Unmarshal(body, &head) == nil && head.Version > formatVersion {
		return nil, fmt.Errorf("%w: its format is version %d, and this one reads up to %d", ErrNewerFormat, head.Version, formatVersion)
	}
	m := &manifest{encodedLen: int64(len(data))}
	if err := json.Unmarshal(body, m); err != nil {
		return nil, damaged("the manifest does not parse: %v", err)
	}
	if m.ID != id {
		return nil, damaged("the manifest is that of %q", m.ID)
	}
	if !m.consistent() {
		return nil, damaged("the manifest contradicts itself")
	}
	return m, nil
}

func (m *manifest) consistent() bool {
	if m.Version < 1 || m.Base == m.ID || !slices.Contains([]form{formPlain, formKept, formPacked}, m.Form) {
		return false
	}
	for _, l := range m.allLayers() {
		if checkID(l.ID) != nil || l.Size <= 0 || len(l.Sums) != segmentCount(l.Size) || l.FirstPage < 0 {
			return false
		}
	}
	for _, f := range m.Files {
		if checkID(f.Name) != nil || f.Size < 0 || len(f.Sums) != segmentCount(f.Size) {
			return false
		}
		if m.Form != formPacked {
			continue
		}
		if len(f.RecordEnds) != len(f.Sums) || len(f.RecordSums) != len(f.Sums) {
			return false
		}
		for i, end := range f.RecordEnds {
			if length := end - f.recordStart(i); length <= 0 || length > maxRecordSize {
				return false
			}
		}
	}
	return true
}
