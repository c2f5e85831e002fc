"""`quickturn report`: where the time went in recorded traces or a saved probe, and what to change.

`sources` reads the requests, `findings` examines them, and `page` draws the result.
"""
