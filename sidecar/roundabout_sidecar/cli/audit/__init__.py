"""What `roundabout audit` reads, and how it prints it."""
