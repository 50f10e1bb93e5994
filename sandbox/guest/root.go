package guest

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/guest/sudo"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const (
	maxSudoAsks = 16
	// sudoPatience outlasts a gateway's restart.
	sudoPatience = time.Minute

	// rootProfile sorts after the image's own, which puts the user's programs first in PATH.
	rootProfile = "/etc/profile.d/zz-cellblock-root.sh"
	aptSources  = "/etc/apt/sources.list.d/cellblock.list"
	aptSettings = "/etc/apt/apt.conf.d/99cellblock"
	// baseMark is in each of Cellblock's bases.
	baseMark = "/etc/dpkg/dpkg.cfg.d/cellblock"
)

const rootProfileText = `# The user can write to its own folders, so root takes no program from there.
if [ "$HOME" = ` + sudo.RootHome + ` ]; then
	rest=$PATH: PATH=
	while [ -n "$rest" ]; do
		case ${rest%%:*} in
		` + homeDir + `/* | '') ;;
		*) PATH=$PATH${rest%%:*}: ;;
		esac
		rest=${rest#*:}
	done
	PATH=${PATH}` + sudo.SystemPath + `
	unset rest
fi
`

// rootAccount is what the guest knows of the sandbox's root.
var rootAccount struct {
	// hasActed says that files anywhere may differ from the image's.
	hasActed atomic.Bool

	preparing  sync.Mutex
	isPrepared bool
}

// offerSudo makes the guest's program the sandbox's sudo, in place of any that the image has.
func (g *guest) offerSudo() error {
	for _, dir := range []string{"/usr/local/bin", "/usr/bin"} {
		// An image may have anything there, and a session without sudo is of more use than none.
		_, _ = os.MkdirAll(dir, 0o755), os.Remove(dir+"/sudo")
		_ = os.Symlink(selfPath, dir+"/sudo")
	}
	listener, err := listenForUser(sudo.Socket) // by its mode, no other account can connect
	if err != nil {
		return err
	}
	go func() {
		for slots := make(chan struct{}, maxSudoAsks); ; {
			conn, err := listener.Accept()
			if err != nil {
				time.Sleep(10 * time.Millisecond)
				continue
			}
			slots <- struct{}{}
			go func() {
				defer func() { <-slots }()
				defer conn.Close()
				_ = link.WriteJSON(conn, grantSudo()) // it may have been killed
			}()
		}
	}()
	return nil
}

func grantSudo() sudo.Grant {
	answer := askHost(link.MaySudo)
	for deadline := time.Now().Add(sudoPatience); answer.IsEarly && time.Now().Before(deadline); answer = askHost(link.MaySudo) {
		time.Sleep(20 * time.Millisecond)
	}
	if answer.Error != "" {
		return sudo.Grant{Refusal: answer.Error}
	}
	prepareRoot()
	ticket, _, errno := unix.Syscall(unix.SYS_PRCTL, abi.OfferRoot, 0, 0)
	if errno != 0 {
		return sudo.Grant{Refusal: errno.Error()}
	}
	return sudo.Grant{Ticket: uint64(ticket)}
}

func askHost(question link.Question) link.Answer {
	stream, answer, err := outside.ask(link.Target{Question: question})
	if err != nil {
		return link.Answer{Error: err.Error(), IsEarly: true}
	}
	link.Abort(stream)
	return answer
}

// serveRoot serves the operations of link/root.go.
func (g *guest) serveRoot(stream net.Conn, request link.Request) {
	switch request.Op {
	case link.OpHadRoot:
		respond(stream, link.Response{HasFiles: rootAccount.hasActed.Load()}, nil)
	case link.OpRootCommand:
		g.serveCommand(stream, request)
	case link.OpRootMirror:
		request.Op = link.OpMirror
		fallthrough
	default:
		g.serveFiles(stream, request)
	}
}

// prepareRoot gives root what an image leaves out, since most sessions never need it. Root
// can act without any of it, so what fails is only tried again the next time.
func prepareRoot() {
	rootAccount.hasActed.Store(true)
	rootAccount.preparing.Lock()
	defer rootAccount.preparing.Unlock()
	if !rootAccount.isPrepared {
		rootAccount.isPrepared = errors.Join(os.MkdirAll(sudo.RootHome, 0o700), writeBeside(rootProfile, rootProfileText), prepareApt()) == nil
	}
}

// lacksAptSources is true of an image that has none, and of one from Cellblock's bases, where any are beside Debian's.
func lacksAptSources(root fs.FS) bool {
	has := func(name string) bool {
		_, err := fs.Stat(root, name[1:])
		return err == nil
	}
	sources, _ := fs.Glob(root, "etc/apt/sources.list.d/*") // the pattern is valid
	return !has(aptSources) && (has(baseMark) || (len(sources) == 0 && !has("/etc/apt/sources.list")))
}

func prepareApt() error {
	if !lacksAptSources(os.DirFS("/")) {
		return nil
	}
	release, _ := os.ReadFile("/etc/os-release") // without it, the image is no Debian
	_, suite, isNamed := strings.Cut("\n"+string(release), "\nVERSION_CODENAME=")
	if !isNamed {
		return nil
	}
	suite, _, _ = strings.Cut(suite, "\n")
	answer := askHost(link.WhichApt)
	if answer.Apt == nil {
		return errors.New(answer.Error)
	}
	return errors.Join(writeBeside(aptSettings, answer.Apt.Settings), writeBeside(aptSources, answer.Apt.Sources[strings.Trim(suite, `"`)]))
}

// writeBeside writes a file whole or not at all, if it has any text and the image has its folder.
func writeBeside(path, text string) error {
	if _, err := os.Stat(filepath.Dir(path)); err != nil || text == "" {
		return nil
	}
	return replaceTrustFile(path, text)
}
