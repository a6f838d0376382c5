"""The protocol's messages and stubs, generated from proto/roundabout/v1."""
