"""What `roundabout explain` works out from a run's records, and how it prints it."""
