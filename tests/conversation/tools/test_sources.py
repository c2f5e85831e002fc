import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Annotated, Literal

import pytest
import uvicorn
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from quickturn import Assistant, Call, Engine, Faq, McpServer, Say, lookup
from quickturn.conversation.assistant_file import load_assistant
from quickturn.conversation.tools.faq import PASSAGE_CHARACTERS, split_passages
from quickturn.conversation.tools.tool import NO_ANSWER, as_tool
from quickturn.models.chat import ToolCall
from quickturn.runtime.errors import InputError, UpstreamError
from quickturn.runtime.settings import Settings
from tests.conversation.tools import mcp_shop


def test_a_schema_comes_from_the_signature_and_the_docstring():
    def order(call: Call, size: Literal["s", "l"], count: Annotated[int, Field(ge=1)] = 1):
        """Order a
        pizza.

        Args:
            size: How big?
        """

    tool = as_tool(order)
    assert (tool.spec.description, tool.read_only) == ("Order a pizza.", False)
    assert tool.spec.parameters["required"] == ["size"]
    assert tool.spec.parameters["properties"] == {
        "size": {"enum": ["s", "l"], "type": "string", "description": "How big?"},
        "count": {"default": 1, "minimum": 1, "type": "integer"},
    }


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Assistant(prefetch="fast"), "prefetch should be"),
        (lambda: Assistant(prefetch=2), "prefetch should be"),
        (lambda: Assistant(fillers="Hm."), "fillers should be"),
        (lambda: Assistant(tools=["balance"]), "cannot be a tool"),
        (lambda: lookup(print), "each example as a string"),
        (lambda: load_assistant(Path("missing.py")), "no assistant file"),
        (lambda: load_assistant({"promt": "Hi"}), "assistant.promt.*no such setting"),
        (lambda: load_assistant({"mcp": [{}]}), "either a url"),
        (lambda: McpServer(url="127.0.0.1:9/mcp"), "start with http"),
        (lambda: McpServer(["shop"], examples={"stock": "Any mugs?"}), "take lists"),
        (lambda: McpServer(["shop"], env={"KEY": "${NOT_SET_HERE}"}), "variable NOT_SET_HERE"),
        (lambda: Say(12.5), "takes text"),
        (
            lambda: as_tool(lookup("Any {thing}?")(wraps(mcp_shop.stock)(lambda item: item))),
            "no parameter for",
        ),
    ],
)
def test_a_mistake_is_named(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def test_prefetch_false_is_off_and_not_a_threshold_of_zero():
    assert load_assistant({"prefetch": False}).prefetch_threshold(Settings()) is None
    assert Assistant().prefetch_threshold(Settings.load(prefetch=False)) is None


def test_a_fault_in_an_assistants_file_is_given_with_its_line(tmp_path):
    (file := tmp_path / "line.py").write_text("x = 1\nassistant = Asistant()\n")
    with pytest.raises(InputError, match=r"line 2\. NameError"):
        load_assistant(file)


async def test_a_section_describes_an_assistant_and_a_setting_wins_over_it(engine, tmp_path):
    (file := tmp_path / "own.py").write_text(
        "from quickturn import lookup\n@lookup('Where is my order?')\ndef order(): return 'Here.'"
    )
    section = {"prompt": "Be brief.", "prefetch": "medicine", "functions": file, "hang_up": True}
    toolbox = await engine.toolbox(load_assistant(section))
    assert (list(toolbox.tools), toolbox.threshold) == (["order", "hang_up"], 0.9)
    with Engine(assistant=section, prefetch=0.8) as own:
        assert (own.settings.instructions, own.settings.prefetch) == ("Be brief.", 0.8)


async def test_documents_answer_however_they_were_saved(engine, tmp_path):
    (tmp_path / "a.md").write_bytes("# Returns\r\nSend it back within 30 days.".encode("utf-16"))
    (tmp_path / "b.TXT").write_bytes("Q: Is delivery free?\nA: It costs €4.".encode("utf-8-sig"))
    toolbox = await engine.toolbox(Assistant(tools=[Faq(tmp_path)]))

    async def answer(question):
        return (await toolbox.run(ToolCall("faq", f'{{"question": "{question}"}}'), Call())).output

    assert await answer("Do I pay for delivery?") == "It costs €4."
    assert "30 days" in await answer("How many days do I have for returns?")
    assert await answer("Who wrote Hamlet?") == NO_ANSWER.text
    with pytest.raises(InputError, match="does not exist"):
        await engine.toolbox(Assistant(tools=[Faq(tmp_path / "missing")]))


@pytest.mark.parametrize("question", ["How long does a full service take?", "Can I bring my dog?"])
async def test_another_question_about_a_passages_subject_has_no_answer(engine, tmp_path, question):
    (tmp_path / "help.md").write_text(
        "# How much is a full service?\nIt costs $189.\n# What should I bring?\nBring your licence."
    )
    toolbox = await engine.toolbox(Assistant(tools=[Faq(tmp_path)]))
    request = ToolCall("faq", f'{{"question": "{question}"}}')
    assert (await toolbox.run(request, Call())).output == NO_ANSWER.text


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from(["# Title\n", "Why?\n", "\n", "Word. ", "x" * 300, "好。"])))
def test_passages_are_short_and_never_empty(pieces):
    passages = list(split_passages("".join(pieces)))
    assert all(0 < len(passage.text) <= PASSAGE_CHARACTERS for passage in passages)


async def test_an_mcp_server_over_stdio_is_started_again_after_a_crash(engine):
    server = McpServer([sys.executable, mcp_shop.__file__], limit_s=60)
    toolbox = await engine.toolbox(Assistant(tools=[server]))
    assert [tool.read_only for tool in toolbox.tools.values()] == [True, False, False]
    for name in "refund", "crash":
        assert (await toolbox.run(ToolCall(name, "{}"), Call())).say == toolbox.apology
    outcome = await toolbox.run(ToolCall("stock", '{"item": "mugs"}'), Call())
    assert outcome.output == "7 mugs in stock"
    toolbox.close()


async def test_an_mcp_server_over_http_serves_a_call(engine, dial, shown):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        with serving(listener):
            examples = {"stock": ["Do you have {item} in stock?"]}
            server = McpServer(url=url, only=["stock"], examples=examples, limit_s=60)
            assistant = Assistant(tools=[server])
            await (await dial(assistant)).type("Do you have blue mugs in stock?")
            (await engine.toolbox(assistant)).close()
    assert shown == {"7 blue mugs in stock"}


async def test_an_mcp_server_that_does_not_start_is_named(engine):
    with pytest.raises(UpstreamError, match="no-such-program"):
        await engine.toolbox(Assistant(tools=[McpServer(["no-such-program"])]))


@contextmanager
def serving(listener):
    server = uvicorn.Server(uvicorn.Config(mcp_shop.shop.streamable_http_app(), log_config=None))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    yield
    server.should_exit = True
    thread.join(30)


def test_the_mcp_library_loads_only_when_a_server_is_opened():
    code = """
import subprocess
import sys
import quickturn.conversation.conversation
from quickturn.conversation.assistant_file import load_assistant
load_assistant({"hang_up": True, "mcp": [{"command": ["shop"]}]})
print(*sys.modules)
"""
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"mcp", "httpx2"} & set(imported)
