import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.server.support import Launchable
from tests.support.process import missing, need_program


@pytest.fixture
def unstarted():
    # Not tmp_path, which can be too long for a Unix socket.
    # A killed sidecar's indexer may create a last file while the folder is being removed.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        sidecar = Launchable(Path(folder))
        yield sidecar
        if sidecar.process:
            sidecar.kill()


@pytest.fixture
def mount_data(unstarted):
    """Puts the data folder on a tmpfs in a private namespace. Returns its path from outside."""
    holders = []

    def mount(options):
        unstarted.data_dir.mkdir()
        script = 'mount -t tmpfs -o "$0" tmpfs "$1" && echo mounted && read _'
        holder = subprocess.Popen(
            [need_program("unshare"), "-rm", "sh", "-c", script, options, unstarted.data_dir],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        holders.append(holder)
        if not holder.stdout.readline():
            missing("a private mount namespace")
        enter = (need_program("nsenter"), "--user", "--mount")
        unstarted.launcher = (*enter, "--preserve-credentials", f"--target={holder.pid}")
        return Path(f"/proc/{holder.pid}/root{unstarted.data_dir}")

    yield mount
    for holder in holders:
        holder.communicate()
