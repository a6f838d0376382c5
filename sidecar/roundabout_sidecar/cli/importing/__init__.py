"""How `roundabout import` reads files and sends their contents to a sidecar."""
