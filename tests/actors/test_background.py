"""What comes out of a `background` block, which its callers catch with a plain `except`."""

import pytest
import trio

from turnkeep.actors.kernel.nurseries import background, first_cause


async def fail(error):
    raise error


async def test_a_lone_error_comes_out_bare():
    with pytest.raises(KeyError):
        async with background() as nursery:
            nursery.start_soon(fail, KeyError())
            await trio.sleep_forever()


@pytest.mark.parametrize("in_the_block", [True, False])
async def test_an_error_comes_out_bare_also_when_it_meets_a_cancellation(in_the_block):
    caught = False
    with trio.CancelScope() as scope:
        try:
            async with background() as nursery:
                nursery.start_soon(trio.sleep_forever)
                scope.cancel()
                if in_the_block:
                    raise KeyError
                nursery.start_soon(fail, KeyError())
        except KeyError:
            caught = True
        await trio.sleep_forever()

    assert caught
    assert scope.cancelled_caught


async def test_a_cancellation_alone_reaches_its_scope():
    with trio.CancelScope() as scope:
        async with background() as nursery:
            nursery.start_soon(trio.sleep_forever)
            scope.cancel()
            await trio.sleep_forever()

    assert scope.cancelled_caught


async def test_several_errors_stay_together():
    with pytest.RaisesGroup(KeyError, ValueError):
        async with background() as nursery:
            nursery.start_soon(fail, KeyError())
            raise ValueError


async def test_the_first_cause_is_never_a_cancellation_beside_an_error():
    with trio.CancelScope() as scope:
        scope.cancel()
        try:
            await trio.lowlevel.checkpoint()
        except trio.Cancelled as error:
            cancelled = error

    cause = KeyError()
    errors = ExceptionGroup("", [cause, ValueError()])
    assert first_cause(BaseExceptionGroup("", [cancelled, errors])) is cause
    assert first_cause(BaseExceptionGroup("", [cancelled])) is cancelled
    assert first_cause(cause) is cause
