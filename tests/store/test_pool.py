import asyncio
import threading

from roundabout_sidecar.store.folder import DataFolder
from roundabout_sidecar.store.pool import Pool
from tests.support.process import eventually


async def test_a_connection_that_opens_after_the_close_leaves_no_thread(tmp_path):
    before = set(threading.enumerate())
    folder = DataFolder(tmp_path)
    folder.database.touch()
    pool = Pool(folder, 1)
    opening = asyncio.create_task(pool.connection().__aenter__())
    await asyncio.sleep(0)
    await pool.close()
    [refused] = await asyncio.gather(opening, return_exceptions=True)
    assert "stopping" in str(refused)
    eventually(lambda: set(threading.enumerate()) <= before)
