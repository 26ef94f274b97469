"""Work is interrupted only by its own alarm, and only while it lasts."""

import asyncio
import gc
import weakref
from contextlib import suppress

import pytest

from gateway.watchdog import Watch, Watchdog


async def at_once():
    return LookupError("Too late.")


async def work(watchdog, alarm, seconds=10):
    with Watch(watchdog, alarm):
        await asyncio.sleep(seconds)


async def test_each_long_piece_of_work_gets_its_alarms_error_also_after_a_quiet_spell():
    watchdog = Watchdog()
    for _ in range(2):
        with pytest.raises(LookupError, match="Too late"):
            await work(watchdog, at_once)
        assert not asyncio.current_task().cancelling()
        await asyncio.sleep(0.15)


async def test_work_that_has_ended_is_left_alone():
    watchdog, began, may_ring = Watchdog(), asyncio.Event(), asyncio.Event()

    async def alarm():
        began.set()
        await may_ring.wait()
        return LookupError()

    with Watch(watchdog, at_once):
        pass
    with Watch(watchdog, alarm):
        await began.wait()
    may_ring.set()
    await asyncio.sleep(0.15)
    assert not asyncio.current_task().cancelling()


async def test_a_cancellation_that_comes_with_the_alarm_stays_one():
    async def alarm():
        task.cancel()
        return LookupError()

    task = asyncio.create_task(work(Watchdog(), alarm))
    await asyncio.wait([task])
    assert task.cancelled()


async def test_a_cancellation_that_was_dealt_with_earlier_does_not_hide_the_error():
    async def goes_on():
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        await work(Watchdog(), at_once)

    (outcome,) = await asyncio.gather(goes_on(), return_exceptions=True)
    assert isinstance(outcome, LookupError)


async def test_an_alarm_that_breaks_stops_the_work_with_its_failure():
    async def alarm():
        raise OSError("Broken.")

    with pytest.raises(OSError, match="Broken"):
        await work(Watchdog(), alarm, seconds=2)


async def test_interrupted_work_frees_what_it_held_without_a_collection():
    async def holding(_body):
        with suppress(LookupError):
            await work(Watchdog(), at_once)

    body = asyncio.Event()
    held = weakref.ref(body)
    gc.disable()
    try:
        await holding(body)
        del body
        await asyncio.sleep(0)
        assert held() is None
    finally:
        gc.enable()
