"""A file server on loopback that can be slow, fail, or want a password."""

import asyncio
import os
import random
import threading
from urllib.parse import quote

from aiohttp import web


class Server:
    """Change its attributes at any time."""

    def __init__(self, root):
        self.root, self.delay, self.failures = str(root), 0.0, 0.0
        self.honours_ranges = self.lists_folders = True
        self.admits = lambda request: True
        self.requests = self.sent = self.failed = self.under_way = self.most_at_once = 0
        self._dice, self._loop = random.Random(0), asyncio.new_event_loop()
        self.url = self._loop.run_until_complete(self._listen())
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self):
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, request):
        self.requests += 1
        self.under_way += 1
        self.most_at_once = max(self.most_at_once, self.under_way)
        await asyncio.sleep(self.delay)
        self.under_way -= 1
        if self._dice.random() < self.failures:
            self.failed += 1
            return await self._fail(request)
        if not self.admits(request):
            return web.Response(status=401, reason=f"No entry for {request.path_qs}")
        path = self.root + request.path
        if os.path.isfile(path):
            reply = self._file(path, request)
            self.sent += len(reply.body or b"")
            return reply
        if not (os.path.isdir(path) and self.lists_folders):
            return web.Response(status=404)
        links = ["../", "?C=N", *(quote(entry.name) + "/" * entry.is_dir() for entry in os.scandir(path))]
        return web.Response(text="".join(f'<a href="{link}">.</a>' for link in links), content_type="text/html")

    async def _fail(self, request):
        """In turn: a server's error, a request to slow down, and a reply that breaks off."""
        if self.failed % 3:
            return web.Response(status=503 if self.failed % 3 == 1 else 429)
        reply = web.StreamResponse(status=206 if "Range" in request.headers else 200, headers={"Content-Length": "99"})
        if request.headers.get("Range") != "bytes=0-0":
            await reply.prepare(request)
            await reply.write(b"half")
        request.transport.close()
        return reply

    def _file(self, path, request):
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            headers = {"ETag": f'"{status.st_mtime_ns}"'}
            if not (self.honours_ranges and "Range" in request.headers):
                return web.Response(body=file.read(), headers=headers)
            start, stop, _ = request.http_range.indices(status.st_size)
            if start >= status.st_size:
                return web.Response(status=416)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{status.st_size}"
            return web.Response(status=206, body=os.pread(file.fileno(), stop - start, start), headers=headers)
