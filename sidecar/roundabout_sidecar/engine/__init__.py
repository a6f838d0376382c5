"""The one write path, with its timers and subscriptions."""
