"""Puts snapshots straight into the storage, and reads them back."""

import os

from sqlalchemy import func, select

from reachbox.config.settings import Settings
from reachbox.store.tables import blob_leases, loose_blobs, snapshots


async def put(node, state=b"state", files=None, subject="ana", name=None, skipped=None):
    async with node.writer(subject, name) as writer:
        await writer.write_state(state)
        for path, data in (files or {}).items():
            await writer.write_file(path, data)
        return await writer.commit(skipped or {}, {})


async def joined(pieces):
    return b"".join([piece async for piece in pieces])


async def files_of(reader):
    return {each.path: await joined(reader.read(each)) for each in await reader.entries() if not each.is_folder}


async def contents(node, info, subject="ana"):
    async with node.open(subject, info.id) as reader:
        return await joined(reader.state()), await files_of(reader)


def blobs():
    folder = Settings.load().blob_folder
    return sorted(os.listdir(folder)) if folder.exists() else []


async def rows_left(node):
    """Of snapshots and drafts, of loose blobs, and of leases, once the collector has been."""
    await node.collect()
    counts = [select(func.count()).select_from(table) for table in (snapshots, loose_blobs, blob_leases)]
    return await node._access.read(lambda db: [db.scalar(count) for count in counts])
