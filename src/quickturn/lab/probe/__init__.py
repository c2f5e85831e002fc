"""`quickturn probe`: measures an endpoint's latency from the client's side. See `running`."""
