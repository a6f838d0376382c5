"""A worker of the tree that spans pods. It notes what it hears in FOLDER/ID.heard.

Run as `agent.py FOLDER OPTIONS_JSON [CHILD ...]`. It returns its id once FOLDER/ID.finish exists.
"""

import json
import sys
from pathlib import Path

import roundabout


def work(w, folder, children):
    def heard(*what):
        with (folder / f"{w.worker_id}.heard").open("a") as file:
            print(json.dumps(what), file=file)

    try:
        for child in children:
            w.spawn("help", worker_id=child)
        while not (folder / f"{w.worker_id}.finish").exists():
            w.progress("working")
            w.usage(model="m", input_tokens=1, cost_usd=0.001)
            for message in w.messages(timeout=0.5):
                if outcome := message.outcome:
                    heard(message.worker_id, outcome.status, outcome.error_type or outcome.value)
        w.result(w.worker_id)
    except roundabout.Cancelled as cancelled:
        heard("cancel", cancelled.reason)
        raise


if __name__ == "__main__":
    try:
        with roundabout.worker("take part", **json.loads(sys.argv[2])) as worker:
            work(worker, Path(sys.argv[1]), sys.argv[3:])
    except roundabout.Cancelled:
        pass
