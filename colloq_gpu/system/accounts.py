"""Unix accounts, and doing things as one."""

import grp
import os
import pwd
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class Account(NamedTuple):
    name: str
    uid: int
    gid: int

    @classmethod
    def of_uid(cls, uid: int, gid: int) -> "Account":
        try:
            entry = pwd.getpwuid(uid)
        except KeyError:  # common in containers
            return cls(str(uid), uid, gid)
        return cls(entry.pw_name, uid, entry.pw_gid)

    @classmethod
    def named(cls, name: str) -> "Account | None":
        try:
            entry = pwd.getpwnam(name)
        except (KeyError, ValueError):
            return None
        return cls(name, entry.pw_uid, entry.pw_gid)

    @classmethod
    def ours(cls) -> "Account":
        return cls.of_uid(os.geteuid(), os.getegid())

    @property
    def is_ours(self) -> bool:
        return self.uid == os.geteuid()

    @property
    def groups(self) -> list[int]:
        return os.getgrouplist(self.name, self.gid)

    def is_in(self, group: str) -> bool:
        gid = group_id(group)
        return gid is not None and gid in self.groups

    @property
    def for_a_child(self) -> dict[str, Any]:
        """Popen's options."""
        if self.is_ours:
            return {}
        return {"user": self.uid, "group": self.gid, "extra_groups": self.groups}

    def write(self, path: str, content: bytes, umask: int) -> str | None:
        """Write a file, and its folder, as this account. Returns why not, if so. Blocks."""
        try:
            done = subprocess.run(
                ["sh", "-c", 'mkdir -p -- "${1%/*}" && cat >"$1"', "sh", path],
                input=content,
                capture_output=True,
                cwd="/",
                env={"PATH": os.defpath},
                timeout=60,
                umask=umask,
                **self.for_a_child,
            )
        except (OSError, subprocess.SubprocessError):
            return "its folder does not answer"
        why = done.stderr.decode(errors="replace").rpartition(": ")[2].strip()
        return (why or "it failed") if done.returncode else None

    def read(self, path: str, most: int) -> bytes | None:
        """The start of a file, if this account can read it soon. Blocks."""
        try:
            content: bytes = subprocess.check_output(
                ["head", "-c", str(most), "--", path],
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"PATH": os.defpath},
                timeout=20,
                **self.for_a_child,
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return content

    def become(self) -> None:
        """Give up root for good."""
        if not self.is_ours:
            os.setgroups(self.groups)
            os.setgid(self.gid)
            os.setuid(self.uid)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Do file work with this account's rights. Only for a process with one thread."""
        if self.is_ours:
            yield
            return
        uid, gid, groups = os.geteuid(), os.getegid(), os.getgroups()
        os.setgroups(self.groups)
        os.setegid(self.gid)
        os.seteuid(self.uid)
        try:
            yield
        finally:
            os.seteuid(uid)
            os.setegid(gid)
            os.setgroups(groups)


NOBODY = Account("nobody", 65534, 65534)


def group_id(name: str) -> int | None:
    try:
        return grp.getgrnam(name).gr_gid
    except (KeyError, ValueError):
        return None
