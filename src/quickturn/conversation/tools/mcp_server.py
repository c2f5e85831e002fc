"""The tools of an MCP server, over stdio or streamable HTTP.

The MCP library is optional and slow to import, so it loads only when a server is opened.
"""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from quickturn.conversation.call import Call
from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.tool import DEFAULT_LIMIT_S, OpenedTools, Tool
from quickturn.models.chat import MAX_TOOLS, ToolSpec
from quickturn.runtime.errors import InputError, UpstreamError
from quickturn.runtime.http import is_loopback_url
from quickturn.runtime.tasks import BackgroundLoop, in_daemon_thread

if TYPE_CHECKING:
    from mcp import Client, types

CONNECT_LIMIT_S = 30
MAX_LISTED_TOOLS = 8 * MAX_TOOLS  # `only` may pick a few out of many
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class McpServer:
    """An MCP server whose tools an assistant uses.

    Give `command` or `url`. `${NAME}` in `env` and `headers` is read from the environment.
    """

    command: Sequence[str] = ()
    url: str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: Path | None = None
    only: Sequence[str] | None = None  # the tools to take; None for all
    read_only: Sequence[str] | None = None  # None believes the server's own readOnlyHint
    examples: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by tool
    confirm: Sequence[str] = ()  # the tools to ask about first
    limit_s: float = DEFAULT_LIMIT_S

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url) or isinstance(self.command, str):
            raise InputError("An MCP server needs either a url, or a command as a list of words.")
        if self.url and not re.match("(?i)https?://[^/]", self.url):
            raise InputError("An MCP server's url must start with http:// or https://.")
        if not self.limit_s > 0:
            raise InputError("limit_s must be more than 0.")
        lists = (self.only, self.read_only, self.confirm, *self.examples.values())
        if any(isinstance(value, str) for value in lists):
            raise InputError("An MCP server's only, read_only, confirm and examples take lists.")
        for name in _VARIABLE.findall(" ".join([*self.env.values(), *self.headers.values()])):
            if name not in os.environ:
                raise InputError(f"{self.label} needs the environment variable {name}.")

    @property
    def label(self) -> str:
        """Its name in messages, without the arguments and the query, where keys may be."""
        name = self.command[0] if self.command else urlsplit(self.url).hostname
        return f"The MCP server {name!r}"

    async def open(self, embeddings: TextEmbeddings) -> OpenedTools:
        """Connect, and list the server's tools."""
        connection = _McpConnection(self)
        try:
            listed = await connection.list_tools()
            self._check_names({tool.name for tool in listed})
            wanted = [tool for tool in listed if self.only is None or tool.name in self.only]
            tools = [self._as_tool(tool, connection) for tool in wanted]
        except BaseException:
            await in_daemon_thread(connection.close)
            raise
        return OpenedTools(tools, connection.close)

    def _check_names(self, names: set[str]) -> None:
        """Refuse options that name a tool which the server does not have."""
        named = {*(self.only or ()), *(self.read_only or ()), *self.examples, *self.confirm}
        if unknown := named - names:
            known = ", ".join(sorted(names))
            raise InputError(f"{self.label} has no tool {min(unknown)!r}. It has: {known}.")

    def _as_tool(self, listed: "types.Tool", connection: "_McpConnection") -> Tool:
        if self.read_only is None:
            read_only = bool(listed.annotations and listed.annotations.read_only_hint)
        else:
            read_only = listed.name in self.read_only
        return Tool(
            ToolSpec(listed.name, listed.description or "", listed.input_schema),
            partial(connection.call_tool, listed.name),
            read_only=read_only,
            examples=tuple(self.examples.get(listed.name, ())),
            confirm=listed.name in self.confirm,
            limit_s=self.limit_s,
        )


class _McpConnection:
    """One connection, on an event loop of its own, since an engine serves several.

    A connection that has broken is opened again by the next call. No call is ever repeated.
    """

    def __init__(self, server: McpServer) -> None:
        self._server = server
        self._loop = BackgroundLoop()
        self._holder: asyncio.Task[None] | None = None  # keeps the connection open
        self._client: asyncio.Future[Client] | None = None

    async def list_tools(self) -> list["types.Tool"]:
        try:
            return await self._loop.submit(asyncio.wait_for(self._list_tools(), CONNECT_LIMIT_S))
        except ModuleNotFoundError:  # the extra is not installed, which has its own message
            raise
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            reason = str(cause) or type(cause).__name__
            raise UpstreamError(f"{self._server.label} cannot be reached: {reason}") from None

    async def call_tool(self, name: str, arguments: Mapping[str, Any], call: Call) -> object:
        result = await self._loop.submit(self._call_tool(name, dict(arguments)))
        if result.is_error:
            raise UpstreamError(f"{self._server.label} reported a failure.")
        texts = [part.text for part in result.content if part.type == "text"]
        return "\n".join(texts) if texts else result.structured_content

    def close(self) -> None:
        self._loop.close()

    async def _list_tools(self) -> list["types.Tool"]:
        client = await self._connected_client()
        tools: list[types.Tool] = []
        cursor = None
        while len(tools) <= MAX_LISTED_TOOLS:
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            cursor = page.next_cursor
            if not cursor:
                break
        return tools

    async def _call_tool(self, name: str, arguments: dict[str, Any]) -> "types.CallToolResult":
        from mcp import MCPError, types

        client = await self._connected_client()
        holder = self._holder
        try:
            return await client.call_tool(name, arguments)
        except Exception as error:
            refusals = (types.INVALID_PARAMS, types.INTERNAL_ERROR)
            was_refused = isinstance(error, MCPError) and error.code in refusals
            if holder and not was_refused:  # the connection may be broken
                holder.cancel()
            raise

    async def _connected_client(self) -> "Client":
        from mcp import Client

        holder = self._holder
        if not (self._client and holder) or holder.done() or holder.cancelling():
            self._client = asyncio.Future[Client]()
            self._holder = asyncio.create_task(self._hold_open(self._client))
        return await asyncio.shield(self._client)

    async def _hold_open(self, connected: "asyncio.Future[Client]") -> None:
        """Connect, and wait to be cancelled. The SDK's contexts must be left by their own task."""
        from mcp import Client

        try:
            async with AsyncExitStack() as stack, asyncio.timeout(CONNECT_LIMIT_S) as limit:
                client = Client(await self._transport(stack), validate_tool_results=False)
                connected.set_result(await stack.enter_async_context(client))
                limit.reschedule(None)
                await asyncio.Future()
        except Exception as error:
            if not connected.done():
                connected.set_exception(error)

    async def _transport(self, stack: AsyncExitStack) -> Any:
        import httpx2
        from mcp import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        server = self._server
        if not server.url:
            command, *arguments = server.command
            env = _with_variables(server.env)
            start = StdioServerParameters(command=command, args=arguments, env=env, cwd=server.cwd)
            return stdio_client(start)
        http = httpx2.AsyncClient(
            headers=_with_variables(server.headers),
            timeout=httpx2.Timeout(None, connect=5),
            trust_env=not is_loopback_url(server.url),
        )
        return streamable_http_client(server.url, http_client=await stack.enter_async_context(http))


def _with_variables(values: Mapping[str, str]) -> dict[str, str]:
    """Replace each `${NAME}` with that environment variable."""
    return {
        key: _VARIABLE.sub(lambda variable: os.environ[variable[1]], text)
        for key, text in values.items()
    }
