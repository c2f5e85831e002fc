"""Tools: what an assistant can look up and do, and which of them a turn asks for.

`tool`, `builtin` and `mcp_server` define tools. For a chat model that cannot call them, `router`
chooses the calls, with the help of `matching` and `arguments`. The package above runs them.
"""
