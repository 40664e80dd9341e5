"""What kind of file system a path is on."""

import os

import psutil

_NETWORK_TYPES = (
    *("nfs", "cifs", "smb", "afs", "afpfs", "webdav", "ceph", "lustre", "gpfs", "beegfs"),
    *("fuse.sshfs", "fuse.glusterfs", "fuse.ceph", "fuse.s3fs", "fuse.gcsfuse", "fuse.rclone"),
)
_REMOTE_TYPES = (
    *_NETWORK_TYPES,
    *("9p", "virtiofs", "vboxsf", "drvfs", "fakeowner"),  # shared into a virtual machine
    *("fuse", "macfuse", "osxfuse"),
)


def is_local(path: str) -> bool:
    """Whether it is on a disk of this machine, whose kernel then sees every writer."""
    return not _type_of(path).startswith(_REMOTE_TYPES)


def network_file_system(path: str) -> str | None:
    """Its type, only if that is sure to be served by another machine."""
    kind = _type_of(path)
    return kind if kind.startswith(_NETWORK_TYPES) else None


def _type_of(path: str) -> str:
    below = os.path.join(os.path.realpath(path), "")
    types: dict[str, str] = {
        mount.mountpoint: mount.fstype  # of two at one point, the later covers the earlier
        for mount in psutil.disk_partitions(all=True)
        if below.startswith(os.path.join(mount.mountpoint, ""))
    }
    return types[max(types, key=len)] if types else ""
