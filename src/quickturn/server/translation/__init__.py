"""quickturn's own translation endpoints: streams, live typing, the memory and images."""
