"""Which model does each job, and when it is loaded and unloaded."""
