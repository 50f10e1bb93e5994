package policy

import "testing"

func TestTheDebianPresetFollowsTheMirror(t *testing.T) {
	for mirror, port := range map[string]uint16{"https://me:pw@mirror.test/debian": 443, "deb [trusted=yes] http://mirror.test:3142/d trixie main": 3142} {
		t.Setenv("CELLBLOCK_DEBIAN_MIRROR", mirror)
		if PresetFor("mirror.test", port) != "debian" || PresetFor("deb.debian.org", 80) != "debian" || PresetFor("mirror.test", 22) != "" {
			t.Errorf("the preset is wrong with the mirror %q", mirror)
		}
	}
}
