"""What a record is: its type, its cost, its JSON, its index row and its preview."""
