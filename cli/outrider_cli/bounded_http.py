"""httptools keeps a URL and headers of any size in memory, before any token has been looked at."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LARGEST_HEAD = 128 * 1024


class BoundedHttp(HttpToolsProtocol):
    # Since the last end of a head or piece of a body, so that trailers count too.
    _head_bytes = 0

    def data_received(self, data: bytes | memoryview) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > LARGEST_HEAD and not self.transport.is_closing():
            self.send_400_response(f"the URL and the headers are larger than {LARGEST_HEAD} bytes")

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)
