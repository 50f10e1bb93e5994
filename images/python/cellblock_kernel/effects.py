"""What an execution did beside its variables: the files it changed, and its peak memory."""

import ctypes
import os
import resource
import stat
import struct
from typing import Any

WORKSPACE = "/workspace"
MAX_ENTRIES = 10_000  # Files and folders that are followed.
MAX_REPORTED = 200
SKIPPED = frozenset({"__pycache__", ".git", "node_modules", "site-packages"})

# MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE and DELETE; then ONLYDIR,
# DONT_FOLLOW and ONESHOT. A watch that fires once keeps the queue short, whatever is written.
_WATCH_MASK = 0x3CE | 0x01000000 | 0x02000000 | 0x80000000
_EVENT = struct.Struct("iIII")
_FOLDER = (-1, 0, 0)
_PAGE_BYTES = resource.getpagesize()

_Stamp = tuple[int, int, int]  # Size, time of change, inode.
_Change = tuple[str, str, int]  # Path, kind, size.


class Files:
    """Follows a folder tree. inotify says which folders to read again, so a quiet one is free."""

    def __init__(self, root: str) -> None:
        self._libc = ctypes.CDLL(None)
        self._fd: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._fd < 0:
            raise OSError("inotify is not available")
        self._watches: dict[int, str] = {}
        self._folders: dict[str, dict[str, _Stamp]] = {}
        self._partial: set[str] = set()
        self._entries = 0
        self._read_tree(root, [])

    @property
    def is_partial(self) -> bool:
        return bool(self._partial)

    def changes(self) -> list[_Change]:
        """What changed since the last call."""
        changes: list[_Change] = []
        for folder in sorted(self._stirred()):  # Parents first, which may drop their children.
            if folder in self._folders:
                self._read_tree(folder, changes)
        return changes

    def _stirred(self) -> set[str]:
        folders: set[str] = set()
        while True:
            try:
                events = os.read(self._fd, 16384)
            except BlockingIOError:
                return folders
            if not events:
                raise OSError("the code has replaced the inotify descriptor")
            at = 0
            while at < len(events):
                watch, _, _, name_bytes = _EVENT.unpack_from(events, at)
                at += _EVENT.size + name_bytes
                if watch < 0:  # The queue overflowed.
                    folders.update(self._folders)
                elif watch in self._watches:
                    folders.add(self._watches.pop(watch))

    def _read_tree(self, root: str, changes: list[_Change]) -> None:
        pending = [root]
        while pending:
            folder = pending.pop()
            was_partial = folder in self._partial
            old = self._folders.get(folder, {})
            self._entries -= len(old)
            new = self._folders[folder] = self._list(folder, old)
            self._entries += len(new)
            for name, stamp in old.items():
                if name not in new or (stamp is _FOLDER) != (new[name] is _FOLDER):
                    self._drop(f"{folder}/{name}", stamp, changes)
            for name, stamp in new.items():
                path, before = f"{folder}/{name}", old.get(name)
                if stamp is _FOLDER:
                    if path not in self._folders:
                        pending.append(path)
                elif before is None and was_partial:
                    continue  # It may have been there all along.
                elif stamp != before:
                    is_new = before is None or before is _FOLDER
                    changes.append((path, "created" if is_new else "changed", stamp[0]))

    def _list(self, folder: str, old: dict[str, _Stamp]) -> dict[str, _Stamp]:
        self._partial.discard(folder)
        # The watch comes first, so that no change falls between it and the listing.
        mask = ctypes.c_uint32(_WATCH_MASK)
        watch = self._libc.inotify_add_watch(self._fd, os.fsencode(folder), mask)
        if watch >= 0:
            self._watches[watch] = folder
        found: dict[str, _Stamp] = {}
        names = list(old)
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name in old or entry.name in SKIPPED:
                        continue
                    if self._entries + len(names) >= MAX_ENTRIES:
                        self._partial.add(folder)
                        break
                    names.append(entry.name)
        except OSError:
            pass  # It is gone or unreadable, as its entries will be.
        for name in names:
            try:
                info = os.lstat(f"{folder}/{name}")
            except OSError:
                continue
            is_folder = stat.S_ISDIR(info.st_mode)
            found[name] = _FOLDER if is_folder else (info.st_size, info.st_mtime_ns, info.st_ino)
        return found

    def _drop(self, path: str, stamp: _Stamp, changes: list[_Change]) -> None:
        pending = [(path, stamp)]
        while pending:
            path, stamp = pending.pop()
            if stamp is not _FOLDER:
                changes.append((path, "deleted", 0))
                continue
            entries = self._folders.pop(path, {})
            self._entries -= len(entries)
            self._partial.discard(path)
            pending += [(f"{path}/{name}", inner) for name, inner in entries.items()]


class Memory:
    """The process's peak resident memory. The system's own mark can't be reset."""

    def __init__(self) -> None:
        self._statm = os.open("/proc/self/statm", os.O_RDONLY | os.O_CLOEXEC)
        self._mark = 0

    def begin(self) -> None:
        self._mark = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def peak(self) -> int:
        """Exact if the mark rose since begin; else the memory in use now, a lower bound."""
        mark = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if mark > self._mark:
            return mark * 1024
        return int(os.pread(self._statm, 128, 0).split()[1]) * _PAGE_BYTES


# Either is made anew after a failure, as when the user's code has closed its descriptor.
_files: Files | None = None
_memory: Memory | None = None


def begin() -> None:
    """Starts a described execution. It raises no Exception."""
    global _files, _memory
    files, _files = _files, None  # An interrupt must not leave a half-read tree in use.
    try:
        files = files or Files(WORKSPACE)
        files.changes()  # Uploads and other cells are not this execution's doing.
        _files = files
        _memory = _memory or Memory()
        _memory.begin()
    except Exception:
        _memory = None


def end() -> dict[str, Any]:
    """Reports on the execution since begin. It raises no Exception."""
    global _files, _memory
    report: dict[str, Any] = {"files": [], "files_truncated": True}
    files, _files = _files, None
    try:
        if files:
            changes = sorted(files.changes())
            _files = files
            report["files_truncated"] = files.is_partial or len(changes) > MAX_REPORTED
            report["files"] = [
                {"path": os.fsencode(path).decode(errors="replace"), "change": kind, "size": size}
                for path, kind, size in changes[:MAX_REPORTED]
            ]
        if _memory:
            report["peak_memory_bytes"] = _memory.peak()
    except Exception:
        _memory = None
    return report
