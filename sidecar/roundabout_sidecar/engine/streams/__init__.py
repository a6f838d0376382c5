"""The long-lived streams of workers and monitors."""
