package abi

// ChangeLine begins the lines of the Sentry's log that say what a restore found in a host folder.
// A Change and a quoted path follow it.
const ChangeLine = "cellblock-restore: "

// A Change is what became of a file or folder that a restored sandbox had in use.
type Change string

// The changes. Snapshots keep their Sentry, so these words stay.
const (
	// Checked is said once of each host folder, whatever else is.
	Checked Change = "checked"
	// FileLost is a file that was removed, renamed or replaced. Using it fails.
	FileLost Change = "file-lost"
	// FileEdited is the same file, with other contents.
	FileEdited Change = "file-edited"
	// FolderLost is a folder whose name is gone. It is empty and deleted.
	FolderLost Change = "folder-lost"
	// FolderReplaced is a folder for which the one that now has its name stands.
	FolderReplaced Change = "folder-replaced"
)

// MaxChanges of a host folder are named.
const MaxChanges = 32
