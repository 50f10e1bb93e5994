package policy

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// Limits bound one session. Zero means no limit in a profile, and "the profile's"
// in a request.
type Limits struct {
	// These shape the sandbox, so only a restart changes them.
	CPUs               float64 `json:"cpus" toml:"cpus"`
	MemoryBytes        Size    `json:"memory_bytes" toml:"memory"`
	DiskBytes          Size    `json:"disk_bytes" toml:"disk"`
	DiskBytesPerSecond Size    `json:"disk_bytes_per_second,omitempty" toml:"disk_rate"`
	FileBytes          Size    `json:"file_bytes,omitempty" toml:"file_size"`
	Processes          int64   `json:"processes" toml:"processes"`
	OpenFiles          int64   `json:"open_files,omitempty" toml:"open_files"`

	// These are set in the session's proxy, and are fixed too.
	Connections          int64   `json:"connections,omitempty" toml:"connections"`
	ConnectionsPerSecond float64 `json:"connections_per_second,omitempty" toml:"connection_rate"`

	// The gateway enforces these, and they can be narrowed at any time.
	ExecutionSeconds     Seconds `json:"execution_seconds,omitempty" toml:"execution_time"`
	CPUSeconds           Seconds `json:"cpu_seconds,omitempty" toml:"cpu_time"`
	IdleSeconds          Seconds `json:"idle_seconds,omitempty" toml:"idle_time"`
	LifetimeSeconds      Seconds `json:"lifetime_seconds,omitempty" toml:"lifetime"`
	CodeBytes            Size    `json:"code_bytes,omitempty" toml:"code_size"`
	OutputBytes          Size    `json:"output_bytes,omitempty" toml:"output_size"`
	OutputBytesPerSecond Size    `json:"output_bytes_per_second,omitempty" toml:"output_rate"`
	HistoryBytes         Size    `json:"history_bytes,omitempty" toml:"history_size"`
}

// least is what a kernel can't work without.
var least = Limits{
	CPUs: 0.1, MemoryBytes: 256 << 20, DiskBytes: 16 << 20, DiskBytesPerSecond: 1 << 20, FileBytes: 1 << 20, Processes: 16, OpenFiles: 64,
}

// Fixed is the part of the limits that a running session can't change.
func (l Limits) Fixed() Limits {
	l.ExecutionSeconds, l.CPUSeconds, l.IdleSeconds, l.LifetimeSeconds = 0, 0, 0, 0
	l.CodeBytes, l.OutputBytes, l.OutputBytesPerSecond, l.HistoryBytes = 0, 0, 0, 0
	return l
}

// Override replaces each limit that other sets.
func (l Limits) Override(other Limits) Limits {
	mine, theirs := reflect.ValueOf(&l).Elem(), reflect.ValueOf(other)
	for i := range mine.NumField() {
		if !theirs.Field(i).IsZero() {
			mine.Field(i).Set(theirs.Field(i))
		}
	}
	return l
}

// Without leaves out each limit that other has the same.
func (l Limits) Without(other Limits) Limits {
	for i := range reflect.TypeFor[Limits]().NumField() {
		if l.number(i) == other.number(i) {
			reflect.ValueOf(&l).Elem().Field(i).SetZero()
		}
	}
	return l
}

// Narrow is Override for a request, which may ask for less and never for more.
// Its errors name limits as JSON does.
func (l Limits) Narrow(asked Limits) (Limits, error) {
	var errs error
	for i := range reflect.TypeFor[Limits]().NumField() {
		if most := l.number(i); most != 0 && asked.number(i) > most {
			errs = errors.Join(errs, fmt.Errorf("%s can be at most %v here, not %v", nameOf(i, "json"), l.value(i), asked.value(i)))
		}
	}
	return l.Override(asked), errors.Join(errs, asked.checkLeast("json"))
}

// AtMost lowers each limit that is above most's, or is missing.
func (l Limits) AtMost(most Limits) Limits {
	for i := range reflect.TypeFor[Limits]().NumField() {
		if most.number(i) != 0 && (l.number(i) == 0 || l.number(i) > most.number(i)) {
			reflect.ValueOf(&l).Elem().Field(i).Set(reflect.ValueOf(most).Field(i))
		}
	}
	return l
}

// Check says what is wrong with a profile's limits, naming them as TOML does.
func (l Limits) Check() error {
	if l.CPUs == 0 || l.MemoryBytes == 0 || l.DiskBytes == 0 || l.Processes == 0 {
		return errors.New("cpus, memory, disk and processes can't be without a limit")
	}
	return l.checkLeast("toml")
}

func (l Limits) checkLeast(spelling string) (errs error) {
	for i := range reflect.TypeFor[Limits]().NumField() {
		if given := l.number(i); given != 0 && !(given >= least.number(i) && given <= 1<<52) {
			errs = errors.Join(errs, fmt.Errorf("%s must be at least %v, and not absurdly large: it is %v", nameOf(i, spelling), least.value(i), l.value(i)))
		}
	}
	return errs
}

func (l Limits) value(i int) any { return reflect.ValueOf(l).Field(i).Interface() }

func (l Limits) number(i int) float64 {
	return reflect.ValueOf(l).Field(i).Convert(reflect.TypeFor[float64]()).Float()
}

func nameOf(i int, spelling string) string {
	name, _, _ := strings.Cut(reflect.TypeFor[Limits]().Field(i).Tag.Get(spelling), ",")
	return name
}

// Isolation is how a session's sandbox is built, beyond its limits.
type Isolation struct {
	// Hardened adds a strict seccomp filter, and makes /tmp noexec and nosuid.
	Hardened bool `json:"hardened,omitempty" toml:"hardened"`
	// Platform is gVisor's: empty for systrap, or "kvm".
	Platform string `json:"platform,omitempty" toml:"platform"`
	GPU      bool   `json:"gpu,omitempty" toml:"gpu"`
	// Trace puts programs started and denied operations in the audit log.
	Trace bool `json:"trace,omitempty" toml:"trace"`
}
