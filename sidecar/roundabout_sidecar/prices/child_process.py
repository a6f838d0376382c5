"""Answers look-ups in the price table, a line of JSON each way, until its input ends."""

import gc
import sys

import msgspec

from roundabout_sidecar.prices.cards import Query, RateCard, TableError, TableFile


class Reply(msgspec.Struct):
    cards: list[RateCard | None] = []
    # What is wrong with the table's file.
    error: str = ""


def line(message: TableFile | list[Query] | Reply | None) -> bytes:
    return msgspec.json.encode(message) + b"\n"


class Lookup:
    def __init__(self, file: TableFile | None) -> None:
        # Imported here so that the daemon, which imports this module, stays small.
        from roundabout_sidecar.prices.table import PriceTable

        self._error = ""
        try:
            self._table = PriceTable(file)
        except TableError as error:
            self._error = str(error)

    def answer(self, queries: list[Query]) -> Reply:
        if self._error:
            return Reply(error=self._error)
        return Reply([self._table.card(query) for query in queries])


def main() -> None:
    """The first line is the table's file, or null. Each later one is a list of queries."""
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    # Loading makes many objects and no garbage.
    gc.disable()
    lookup = Lookup(msgspec.json.decode(requests.readline(), type=TableFile | None))
    gc.freeze()
    gc.enable()
    for request in requests:
        replies.write(line(lookup.answer(msgspec.json.decode(request, type=list[Query]))))
        replies.flush()


if __name__ == "__main__":
    main()
