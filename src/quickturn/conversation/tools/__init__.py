"""Tools: what an assistant can look up and do, and how a turn comes to use them.

`tool`, `builtin` and `mcp_server` define tools, and a `toolbox` opens and runs an assistant's.
`loop` uses them in a reply, with `prefetch` to start lookups early. For a chat model that cannot
call tools, `router` chooses the calls, with the help of `matching` and `arguments`.
"""
