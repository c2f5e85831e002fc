"""The voice agent: a caller's turns in, spoken replies out.

To follow one turn, read these four modules in order:

- `conversation`: the public `Conversation`, and the backend that answers with local models.
- `turn_detection`: the state machine that decides when a turn starts and ends, and what a barge-in
  is.
- `listener`: feeds that machine with audio and transcripts.
- `reply`: writes and speaks the answer, as a draft until the turn is over.

`upstream` is the other backend. An `assistant` may have `tools`: its `toolbox` opens and runs them,
`tool_loop` uses them in a reply, and `prefetch` starts lookups while the caller is still speaking.
"""
