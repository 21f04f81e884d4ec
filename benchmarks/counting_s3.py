"""An S3 server on loopback that counts the bytes it sends, and can be slow, throttle or fail."""

import logging
import random
import threading
import time
from collections import Counter

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


class CountingS3:
    """`sent` has the bytes of each key's content that were fetched. A context manager."""

    def __init__(self, port, latency=0.0, throttled=0.0):
        self.latency = latency
        self.throttled = throttled
        self.sent = Counter()
        self.requests = 0
        self.refusals = 0
        self._lock = threading.Lock()
        self._random = random.Random(0)
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", port, self._answer, threaded=True)

    def __enter__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request, start_response):
        time.sleep(self.latency)
        with self._lock:
            self.requests += 1
            refused = self._random.random() < self.throttled
            self.refusals += refused
        if refused:
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            start_response("503 Slow Down", [("Content-Type", "application/xml")])
            return [SLOW_DOWN]
        body = b"".join(self._moto(request, start_response))
        if request["REQUEST_METHOD"] == "GET":
            with self._lock:
                self.sent[request["PATH_INFO"]] += len(body)
        return [body]
