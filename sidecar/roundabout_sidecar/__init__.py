"""The Roundabout daemon and its command line. Nothing in this package is a public API."""
