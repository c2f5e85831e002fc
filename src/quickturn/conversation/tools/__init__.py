"""Tools: what an assistant can look up and do, and which of them a turn asks for.

`tool`, `builtin`, `faq` and `mcp_server` define tools. `router` chooses the calls, with the help of
`matching` and `arguments`, and keeps a call that is not ready as one of the `forms`, which
`filling` and `answers` complete. `model_calls` and `claims` check a chat model's own calls and
words. The package above runs the calls.
"""
