"""OpenAI's Realtime protocols: conversation, transcription and translation sessions.

`session` has what the three kinds share, and the WebSocket that carries them. `webrtc` and `twilio`
are two more transports for a conversation, which is then a `call`. Start reading at `routes`.
"""
