package e2b

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cellblock/cellblock/gateway/builds"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/images/dockerfile"
	"github.com/cellblock/cellblock/kernels"
)

// defaultBases are E2B's own images, for which the default image stands.
var defaultBases = []string{"e2bdev/base", "e2bdev/code-interpreter"}

// inBash runs its argument in Bash, as E2B does, or in sh where there is none.
const inBash = `if command -v bash >/dev/null; then exec bash -c "$0"; else exec /bin/sh -c "$0"; fi`

// portCheck is what the SDKs make of waitForPort.
var portCheck = regexp.MustCompile(`^\[ -n "\$\(ss -Htuln sport = :(\d{1,5})\)" \]$`)

// withoutSS has the shell itself look for a port, since E2B adds ss to every image and few have it otherwise.
func withoutSS(ready string) string {
	match := portCheck.FindStringSubmatch(ready)
	if match == nil {
		return ready
	}
	port, _ := strconv.Atoi(match[1]) // it is digits
	return fmt.Sprintf(`for table in /proc/net/tcp* /proc/net/udp*; do while read -r _ at _ state _; do `+
		`case $table:$at:$state in *tcp*:%04X:0A|*udp*:%04[1]X:??) exit 0;; esac; done <$table; done; echo nothing listens on port %[1]d; exit 1`, port)
}

// A recipe is a template as the SDKs send it.
type recipe struct {
	FromImage, FromTemplate string
	FromImageRegistry       *struct{ Type, Username, Password, ServiceAccountJSON string }
	StartCmd, ReadyCmd      string
	Force                   bool
	Steps                   []recipeStep
}

type recipeStep struct {
	Type, FilesHash string
	Args            []string
	Force           bool
}

// plan makes a Dockerfile of it. As on E2B, steps begin as the user, in its home.
func (r recipe) plan(mayRoot bool) (builds.Plan, error) {
	plan := builds.Plan{DockerBuild: images.DockerBuild{Start: r.StartCmd, Ready: withoutSS(r.ReadyCmd), NoCache: r.Force}}
	base := strings.TrimSpace(r.FromImage)
	if slices.Contains(defaultBases, strings.TrimSuffix(strings.TrimPrefix(base, "docker.io/"), ":latest")) {
		base = kernels.DefaultSpec
	}
	switch login := r.FromImageRegistry; {
	case base == "":
		return plan, web.Errorf(http.StatusBadRequest, "a template needs fromImage or fromTemplate")
	case len(r.Steps) > dockerfile.MaxSteps:
		return plan, web.Errorf(http.StatusBadRequest, "a template can have up to %d steps", dockerfile.MaxSteps)
	case login == nil:
	case login.Type == "registry":
		plan.Logins = map[string]images.Login{images.RegistryOf(base): {Username: login.Username, Password: login.Password}}
	case login.Type == "gcp":
		plan.Logins = map[string]images.Login{images.RegistryOf(base): {Username: "_json_key", Password: login.ServiceAccountJSON}}
	default:
		return plan, notOffered("signing in to a registry with AWS keys; give fromImage the user AWS and the password from `aws ecr get-login-password`")
	}
	stage := dockerfile.Stage{From: literalStep(dockerfile.From, base)}
	if stage.User, stage.WorkDir = userName, homeDir; r.FromTemplate == "" { // only a template keeps its own
		stage.Steps = append(stage.Steps, literalStep(dockerfile.User, userName), literalStep(dockerfile.WorkDir, homeDir))
	}
	for i, given := range r.Steps {
		step, err := given.translate(mayRoot)
		if err != nil {
			return plan, web.Errorf(http.StatusBadRequest, "step %d: %v", i+1, err)
		}
		step.Label, step.NoCache = strconv.Itoa(i+1), given.Force
		stage.Steps = append(stage.Steps, step)
	}
	plan.File = &dockerfile.File{Escape: '\\', Stages: []dockerfile.Stage{stage}}
	return plan, nil
}

func literalStep(kind dockerfile.Kind, word string) dockerfile.Step {
	return dockerfile.Step{Kind: kind, Words: []string{dockerfile.Literal(word)}, Text: dockerfile.Shown(string(kind) + " " + word), Label: "base"}
}

func (given recipeStep) translate(mayRoot bool) (dockerfile.Step, error) {
	kind, args := dockerfile.Kind(strings.ToUpper(given.Type)), given.Args
	if len(args) == 0 {
		return dockerfile.Step{}, errors.New("it has no arguments")
	}
	optional := slices.Concat(args, make([]string, 3))
	step := literalStep(kind, args[0])
	switch kind {
	case dockerfile.WorkDir:
	case dockerfile.User:
		// The SDKs begin each Dockerfile so, whether or not its steps need root.
		if args[0] == "root" && !mayRoot {
			step = literalStep(kind, userName)
		}
	case dockerfile.Run:
		step.Words, step.IsExec, step.As = []string{"/bin/sh", "-c", inBash, args[0]}, true, optional[1]
	case dockerfile.Env, dockerfile.Arg:
		if len(args)%2 != 0 {
			return step, errors.New("it needs names and values in turn")
		}
		step.Kind, step.Words, step.Text = dockerfile.Env, nil, "ENV"
		for pair := range slices.Chunk(args, 2) {
			// A value can name other variables, as in "/opt/bin:$PATH".
			step.Words = append(step.Words, dockerfile.Literal(pair[0]), strings.ReplaceAll(dockerfile.Literal(pair[1]), `\$`, `$`))
			step.Text = dockerfile.Shown(step.Text + " " + pair[0])
		}
	case dockerfile.Copy:
		var err error
		if step.Context, err = uploadOf(given.FilesHash); err != nil || len(args) < 2 {
			return step, cmp.Or(err, errors.New("it needs a source and a destination"))
		}
		step.Text = dockerfile.Shown("COPY " + args[0] + " " + args[1])
		step.Words = []string{dockerfile.Literal(args[0]), dockerfile.Literal(args[1])}
		step.Flags = map[string]string{"chown": dockerfile.Literal(optional[2]), "chmod": dockerfile.Literal(optional[3])}
		// The SDK has matched any pattern by its own rules, and sent only what it found.
		if at := strings.IndexAny(args[0], "*?[{("); at >= 0 {
			step.Matched = path.Dir(args[0][:at] + "x")
		}
		step.IsUsers = true
	default:
		return step, fmt.Errorf("there is no step of the type %.40q", given.Type)
	}
	return step, nil
}
