"""One module for each verb: its flags, and the calls that it makes."""
