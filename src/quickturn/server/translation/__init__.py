"""What the translation APIs share, and what quickturn adds to them in LibreTranslate's names."""
