"""Makes outside input fit to keep: validates, fingerprints, redacts and cuts."""
