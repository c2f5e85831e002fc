"""Speech into another language: live, as text and as a voice, or as a recording's subtitles."""
