"""Tools: what an assistant can look up and do, and which of them a turn asks for.

`tool`, `builtin`, `faq` and `mcp_server` define tools. `requests` finds what a turn asks for, with
`matching` and `arguments`. `router` makes a call of that, or else one of the `forms`, which
`filling` and `answers` complete. `model_calls` and `claims` check a chat model's own calls and
words. The package above runs the calls.
"""
