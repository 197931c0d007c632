"""Serves a WSGI application from this process, on a socket made anywhere."""

import logging
import threading

from werkzeug.serving import make_server

logging.getLogger("werkzeug").setLevel(logging.ERROR)


class Server:
    def __init__(self, listener, application):
        with listener:
            self._server = make_server(
                "127.0.0.1", 0, application, threaded=True, fd=listener.fileno()
            )
            self.url = "http://{}:{}".format(*listener.getsockname())
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self._server.shutdown()
