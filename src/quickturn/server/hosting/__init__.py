"""The process around the app: its port, TLS, connections and restarts."""
