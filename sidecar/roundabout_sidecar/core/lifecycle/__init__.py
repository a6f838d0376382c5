"""Decisions about workers' starts, activity, presence and endings, and about runs and documents."""
