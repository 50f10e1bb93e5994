package guest

import (
	"testing"
	"testing/fstest"
)

func TestAnImagesOwnSourceDoesNotHideDebians(t *testing.T) {
	const own = "/etc/apt/sources.list.d/own.list"
	for files, want := range map[[2]string]bool{
		{"/a", "/b"}: true, {baseMark, own}: true, {baseMark, "/etc/apt/sources.list"}: true,
		{"/a", own}: false, {"/a", "/etc/apt/sources.list"}: false, {baseMark, aptSources}: false,
	} {
		if got := lacksAptSources(fstest.MapFS{files[0][1:]: {}, files[1][1:]: {}}); got != want {
			t.Errorf("%v gave %v", files, got)
		}
	}
}
