"""The full-screen view of `roundabout top`."""
