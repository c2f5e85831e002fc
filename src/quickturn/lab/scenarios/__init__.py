"""`quickturn test`: scripted calls to an assistant, and checks of what it did."""
