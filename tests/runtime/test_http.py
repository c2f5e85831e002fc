import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.runtime.http import event_data


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 40), st.sampled_from([b"\n", b"\r\n"]))
def test_events_do_not_depend_on_how_the_stream_is_cut(size, newline):
    stream = (newline * 2).join([b": ping", "data: a\u2028好".encode(), b"data:[DONE]", b""])

    async def chunks():
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    async def read():
        return [data async for data in event_data(chunks())]

    assert asyncio.run(read()) == ["a\u2028好".encode(), b"[DONE]"]
