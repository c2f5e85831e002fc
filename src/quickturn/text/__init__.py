"""What every layer needs to know about text: languages, scripts, sentences and encodings."""
