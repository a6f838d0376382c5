"""Runs the provider until it is ended. The first line that it prints is its URL."""

import argparse
import pkgutil
import signal

from tests.support.provider import Provider, Turn, turns

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--script", type=pkgutil.resolve_name, help="MODULE:FUNCTION")
parser.add_argument("--chunks", type=int, default=1, help="without a script, of text in a reply")
parser.add_argument("--gap", type=float, default=0, help="without a script, seconds between them")
options = parser.parse_args()
script = options.script or turns(Turn("word " * options.chunks, piece=5, gap=options.gap))
with Provider(script, options.port, record=False) as provider:
    print(provider.url, flush=True)
    signal.pause()
