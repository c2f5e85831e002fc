"""The HTTP and WebSocket server. Start at `app`, which lists the routers and the middleware."""
