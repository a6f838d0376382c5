"""The worker's side of the SDK. It builds on the supervisor's, to direct its children."""
