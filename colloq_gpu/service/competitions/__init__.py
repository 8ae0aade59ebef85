"""Competitions as the service runs them: their files, their submissions, and the verdicts."""
