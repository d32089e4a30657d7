import asyncio
import gc

from harness_jax.concurrency import AsyncLruCache


def test_one_waiter_leaving_does_not_hurt_the_other():
    async def main():
        shared, go, started = AsyncLruCache(4), asyncio.Event(), []

        async def work():
            started.append(1)
            await go.wait()
            return "done"

        first, second = (asyncio.create_task(shared.get(0, work)) for _ in range(2))
        await asyncio.sleep(0.01)
        first.cancel()
        await asyncio.wait([first])
        go.set()
        return await second, len(started)

    assert asyncio.run(main()) == ("done", 1)


def test_the_work_stops_with_its_last_waiter_and_can_be_asked_for_again():
    async def main():
        shared = AsyncLruCache(4)
        waiter = asyncio.create_task(shared.get(0, lambda: asyncio.sleep(30, "old")))
        await asyncio.sleep(0.01)
        waiter.cancel()
        await asyncio.wait([waiter])
        return len(asyncio.all_tasks()), await shared.get(0, lambda: asyncio.sleep(0, "new"))

    assert asyncio.run(main()) == (1, "new")


def test_work_that_fails_as_its_last_waiter_leaves_prints_no_traceback(caplog):
    async def work():
        try:
            await asyncio.sleep(30)
        finally:
            raise OSError("The disk is full.")

    async def main():
        waiter = asyncio.create_task(AsyncLruCache(4).get(0, work))
        await asyncio.sleep(0.01)
        waiter.cancel()
        await asyncio.wait([waiter])

    gc.disable()  # The task then stays in the youngest generation, which is quick to collect.
    try:
        asyncio.run(main())
        gc.collect(0)  # A failed task speaks up when it is collected.
    finally:
        gc.enable()
    assert "The disk is full" not in caplog.text


def test_only_the_results_last_used_are_kept():
    async def main():
        shared = AsyncLruCache(2)
        keys = enumerate([1, 2, 1, 3, 1, 2])
        return [await shared.get(key, lambda n=n: asyncio.sleep(0, n)) for n, key in keys]

    assert asyncio.run(main()) == [0, 1, 0, 3, 0, 5]
