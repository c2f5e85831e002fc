"""A/B experiments between two configurations, and canaries that roll back by themselves."""
