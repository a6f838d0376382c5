"""Prepares outside input for storage: validates, fingerprints, redacts and cuts."""
