"""Whether a path is on a disk of this machine, whose kernel then sees every writer."""

import os

import psutil

_REMOTE_TYPES = (
    *("nfs", "cifs", "smb", "afs", "afpfs", "webdav", "ceph", "lustre", "gpfs", "beegfs"),
    *("9p", "virtiofs", "vboxsf", "drvfs", "fakeowner"),  # shared into a virtual machine
    *("fuse", "macfuse", "osxfuse"),
)


def is_local(path: str) -> bool:
    below = os.path.join(os.path.realpath(path), "")
    types = {
        mount.mountpoint: mount.fstype  # of two at one point, the later covers the earlier
        for mount in psutil.disk_partitions(all=True)
        if below.startswith(os.path.join(mount.mountpoint, ""))
    }
    return not (types and types[max(types, key=len)].startswith(_REMOTE_TYPES))
