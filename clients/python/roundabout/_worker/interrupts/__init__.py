"""Ends one open call from outside it. `rescue.py` has the order in which the means are tried."""
