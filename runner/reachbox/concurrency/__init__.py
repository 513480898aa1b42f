"""Background tasks, event buffers and timeouts, on asyncio."""
