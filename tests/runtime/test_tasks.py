import asyncio

from quickturn.runtime.tasks import PerLoop, explained


def test_each_event_loop_has_its_own_value_until_it_closes():
    values = PerLoop(list)

    async def add(item):
        values.get().append(item)
        return values.get()

    with asyncio.Runner() as first:
        assert first.run(add(1)) == [1]
        assert asyncio.run(add(2)) == [2]
        assert first.run(add(3)) == [1, 3]
        assert [value for _, value in values.items()] == [[1, 3]]


def test_only_an_import_from_an_extra_is_explained_as_one():
    assert explained(ModuleNotFoundError(name="aiortc.sdp")).code == "missing_extra"
    assert explained(ModuleNotFoundError(name="numpy")).code == "server_error"
