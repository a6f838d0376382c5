"""Ids: 1 to 128 characters of A-Za-z0-9_.:-"""

import hashlib
import re

from roundabout_sidecar.errors import INVALID, Refused

_MAX_LENGTH = 128
_DIGEST_BYTES = 10
_VALID = re.compile(rf"[A-Za-z0-9_.:-]{{1,{_MAX_LENGTH}}}").fullmatch
_OTHER_CHARACTERS = re.compile(r"[^A-Za-z0-9_.:-]+")


def check_id(value: str, field: str) -> None:
    """Raises Refused, naming the field, unless the value is an id."""
    if _VALID(value):
        return
    if not value:
        raise Refused(INVALID, "is required", field)
    raise Refused(INVALID, f"must be 1 to {_MAX_LENGTH} characters of A-Za-z0-9_.:-", field)


def to_id(text: str) -> str:
    """An id is returned as it is. Other text keeps what it can, and gains a hash of the whole."""
    if _VALID(text):
        return text
    whole = text.encode(errors="surrogatepass")
    digest = hashlib.blake2b(whole, digest_size=_DIGEST_BYTES).hexdigest()
    readable = _OTHER_CHARACTERS.sub("_", text)[: _MAX_LENGTH - len(digest) - 1]
    # A leading dash would read as an option on the command line.
    return f"{readable}-{digest}".lstrip("-")
