"""What a process and its descendants use, and what they can reach."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path


def family(pid: int) -> list[int]:
    table = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid="], text=True)
    parents = [tuple(map(int, line.split())) for line in table.splitlines()]
    members = [pid]
    for member in members:
        members.extend(child for child, parent in parents if parent == member)
    return members


def resident_megabytes(pids: Iterable[int]) -> float:
    sizes = subprocess.check_output(["ps", "-o", "rss=", "-p", ",".join(map(str, pids))])
    return sum(map(int, sizes.split())) * 1024 / 1e6


def processor_seconds(pid: int) -> float:
    """Of all its threads, and of its children that have ended. Needs /proc."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def require_only_loopback() -> None:
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    if [link["ifname"] for link in links if link] != ["lo"]:
        sys.exit("this peer may listen or call beyond loopback, so it needs a network of its own")
