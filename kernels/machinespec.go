package kernels

import (
	"path"
	"slices"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// dataSetsDir holds a session's data sets, each under its name.
const dataSetsDir = "/data"

// machineSpec is what a session wants of its machine.
func machineSpec(image images.Image, record session.Record) machine.Spec {
	var mounts []string
	for _, name := range record.DataSets {
		mounts = append(mounts, path.Join(dataSetsDir, name))
	}
	if record.Workspace != "" {
		mounts = append(mounts, WorkDir)
	}
	slices.Sort(mounts)
	image.ID = record.Image // even if the image is missing
	return machine.Spec{Image: image, Limits: record.Limits, Isolation: record.Isolation, Mounts: mounts, Env: record.Env, Dir: record.Dir}
}

// DefaultMachine is that of a session which asks for nothing.
func (m *Manager) DefaultMachine() (machine.Spec, error) {
	image, err := m.cfg.Images.Get(DefaultSpec)
	return machineSpec(image, m.recordOfProfile(session.Record{Image: image.ID}, m.cfg.DefaultProfile)), err
}

// folders finds the host folders that a session names. Clients never give a path.
func (m *Manager) folders(record session.Record) ([]machine.Folder, error) {
	var folders []machine.Folder
	for _, name := range record.DataSets {
		offered := m.cfg.Profiles[record.Profile].DataSets
		if !slices.Contains(offered, name) {
			return nil, Refuse(ErrInvalid, "the profile %q offers no data set named %.80q; it offers %q", record.Profile, name, offered)
		}
		folders = append(folders, machine.Folder{Source: m.cfg.DataSets[name], Destination: path.Join(dataSetsDir, name)})
	}
	if record.Workspace == "" {
		return folders, nil
	}
	if m.cfg.Workspaces == nil {
		return nil, Refuse(ErrInvalid, "this gateway has no named workspaces")
	}
	source, err := m.cfg.Workspaces.Path(record.Tenant, record.Workspace)
	if err != nil {
		return nil, Refuse(ErrInvalid, "%v", err)
	}
	return append(folders, machine.Folder{Source: source, Destination: WorkDir}), nil
}
