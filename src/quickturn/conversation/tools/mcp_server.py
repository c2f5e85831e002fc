"""The tools of an MCP server, over stdio or streamable HTTP."""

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

from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.tool import DEFAULT_LIMIT_S, Call, Opened, Tool
from quickturn.models.chat import MAX_TOOLS, ToolSpec
from quickturn.runtime.errors import InputError, UpstreamError
from quickturn.runtime.http import is_loopback
from quickturn.runtime.tasks import BackgroundLoop, in_daemon_thread

if TYPE_CHECKING:
    from mcp import Client, types

CONNECT_LIMIT_S = 30
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class McpServer:
    """Give `command` or `url`. `${NAME}` in `env` and `headers` is read from the environment."""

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
        """Without the arguments and the query, where keys may be."""
        return (
            f"The MCP server {self.command[0] if self.command else urlsplit(self.url).hostname!r}"
        )

    async def open(self, _: TextEmbeddings) -> Opened:
        link = _Link(self)
        try:
            listed = await link.tools()
            named = {*(self.only or ()), *(self.read_only or ()), *self.examples, *self.confirm}
            if unknown := named - (names := {tool.name for tool in listed}):
                has = ", ".join(sorted(names))
                raise InputError(f"{self.label} has no tool {min(unknown)!r}. It has: {has}.")
            wanted = [tool for tool in listed if self.only is None or tool.name in self.only]
            return Opened([self._tool(tool, link) for tool in wanted], link.close)
        except BaseException:
            await in_daemon_thread(link.close)
            raise

    def _tool(self, listed: "types.Tool", link: "_Link") -> Tool:
        hinted = bool(listed.annotations and listed.annotations.read_only_hint)
        return Tool(
            ToolSpec(listed.name, listed.description or "", listed.input_schema),
            partial(link.call, listed.name),
            read_only=hinted if self.read_only is None else listed.name in self.read_only,
            examples=tuple(self.examples.get(listed.name, ())),
            confirm=listed.name in self.confirm,
            limit_s=self.limit_s,
        )


class _Link:
    """One connection, on a loop of its own, since an engine serves several event loops.

    A connection that has broken is opened again by the next call. No call is ever repeated.
    """

    def __init__(self, server: McpServer) -> None:
        self._server = server
        self._loop = BackgroundLoop()
        self._holding: asyncio.Task[None] | None = None
        self._client: asyncio.Future[Client] | None = None

    async def tools(self) -> list["types.Tool"]:
        try:
            return await self._loop.submit(asyncio.wait_for(self._list(), CONNECT_LIMIT_S))
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            reason = str(cause) or type(cause).__name__
            raise UpstreamError(f"{self._server.label} cannot be reached: {reason}") from None

    async def call(self, name: str, arguments: Mapping[str, Any], _: Call) -> object:
        result = await self._loop.submit(self._call(name, dict(arguments)))
        if result.is_error:
            raise UpstreamError(f"{self._server.label} reported a failure.")
        texts = [part.text for part in result.content if part.type == "text"]
        return "\n".join(texts) if texts else result.structured_content

    def close(self) -> None:
        self._loop.close()

    async def _list(self) -> list["types.Tool"]:
        client, cursor = await self._connected(), None
        tools: list[types.Tool] = []
        while len(tools) <= 8 * MAX_TOOLS:
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := page.next_cursor):
                break
        return tools

    async def _call(self, name: str, arguments: dict[str, Any]) -> "types.CallToolResult":
        client, holding = await self._connected(), self._holding
        try:
            return await client.call_tool(name, arguments)
        except Exception as error:
            from mcp import MCPError, types

            refused = (types.INVALID_PARAMS, types.INTERNAL_ERROR)
            if holding and not (isinstance(error, MCPError) and error.code in refused):
                holding.cancel()
            raise

    async def _connected(self) -> "Client":
        if (
            not (self._client and self._holding)
            or self._holding.done()
            or self._holding.cancelling()
        ):
            self._client = asyncio.get_running_loop().create_future()
            self._holding = asyncio.create_task(self._hold(self._client))
        return await asyncio.shield(self._client)

    async def _hold(self, connected: "asyncio.Future[Client]") -> None:
        """The SDK's contexts must be left by the task that entered them."""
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
            env = _expanded(server.env)
            start = StdioServerParameters(command=command, args=arguments, env=env, cwd=server.cwd)
            return stdio_client(start)
        http = httpx2.AsyncClient(
            headers=_expanded(server.headers),
            timeout=httpx2.Timeout(None, connect=5),
            trust_env=not is_loopback(urlsplit(server.url).hostname or ""),
        )
        return streamable_http_client(server.url, http_client=await stack.enter_async_context(http))


def _expanded(values: Mapping[str, str]) -> dict[str, str]:
    return {key: _VARIABLE.sub(lambda v: os.environ[v[1]], text) for key, text in values.items()}
