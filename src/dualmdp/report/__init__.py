"""What people read: summaries and the progress bar."""
