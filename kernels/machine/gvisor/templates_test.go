package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/kernels/machine"
)

func TestOneTenantCannotTakeAllBuildsOrAllTemplates(t *testing.T) {
	ts := withSnapshots(t, nil).templates
	a, b, c := ownerOf(machine.Spec{Image: images.Image{Owner: "a"}}), owner{true, "b"}, owner{true, "c"}
	ts.building = []owner{ownerOf(machine.Spec{Startup: machine.Startup{IsDue: true, Tenant: "a"}})}
	if ts.mayBuildLocked(a) || !ts.mayBuildLocked(b) {
		t.Error("a tenant has not one build at a time")
	}
	if ts.building = []owner{a, b, {}}; ts.mayBuildLocked(c) || !ts.mayBuildLocked(owner{}) {
		t.Error("tenants' builds are not bounded apart from the gateway's")
	}
	for i, o := range append([]owner{{}, b}, a, a, a, a, a, a, a, a) {
		key := shape{Image: fmt.Sprint(i)}
		ts.makeRoomLocked(o)
		ts.byShape[key] = &template{shape: key, owner: o, used: time.Unix(int64(i), 0)}
	}
	if len(ts.byShape) != 2+maxTenantsTemplates || ts.byShape[shape{Image: "0"}] == nil || ts.byShape[shape{Image: "1"}] == nil {
		t.Errorf("left: %v", ts.byShape)
	}
}

func TestATenantsTemplateIsNotSharedWithTheCluster(t *testing.T) {
	p := withSnapshots(t, nil)
	p.cfg.AgreeOnTemplate = func(context.Context, []byte, func(string), func() (string, error)) (string, error) {
		return "", errors.New("it was shared")
	}
	for _, spec := range []machine.Spec{{Image: images.Image{Owner: "a"}}, {Startup: machine.Startup{IsDue: true}}} {
		if id, err := p.agreeOnTemplate(t.Context(), spec, nil, func() (string, error) { return "own", nil }); id != "own" {
			t.Errorf("got %q, %v", id, err)
		}
	}
}

func TestATenantsTemplateGoesWithItsImage(t *testing.T) {
	p, file := withSnapshots(t, map[string]string{"template": storedMeta}), filepath.Join(t.TempDir(), "rootfs")
	p.templates.byShape[shape{}] = &template{snapshot: "template", image: images.Image{Owner: "a", RootFS: file}}
	if err := errors.Join(os.WriteFile(file, nil, 0o600), p.Snapshots().Remove("template"), p.Snapshots().Get("template").Err); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(os.Remove(file), p.Snapshots().Remove("template")); err != nil || len(p.Snapshots().List())+len(p.templates.byShape) > 0 {
		t.Errorf("it stays: %v", err)
	}
}
