import re
import resource
from pathlib import Path

from tests.support.process import missing

ROOM = 512 << 20


def cap_memory(process, room=ROOM):
    """Let a process take only this much more. Threads' stacks count, so its start varies."""
    if not hasattr(resource, "prlimit"):
        missing("prlimit")
    status = Path(f"/proc/{process.pid}/status").read_text()
    cap = (int(re.search(r"VmData:\s*(\d+) kB", status)[1]) << 10) + room
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (cap, cap))
