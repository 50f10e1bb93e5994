package link

// StepRole is the argument with which the guest's program becomes the Step whose JSON follows it.
const StepRole = "step"

// A Step is the program of one step of an image's build, with exactly its environment and account.
type Step struct {
	Argv, Env []string
	Dir       string
	UID, GID  uint32
	Groups    []uint32
}
