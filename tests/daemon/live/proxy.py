"""Stands between the clients and a broker of the test's own, and meddles with transactions."""

import contextlib
import socket
import socketserver
import threading

ADD_OFFSETS, END_TRANSACTION = 25, 26
"""Kafka's numbers for these requests."""


class Proxy(socketserver.ThreadingTCPServer):
    """`meddle(request)` is called before each request is passed on. If it gives True, the
    broker gets the request, and the client gets a closed connection for an answer."""

    daemon_threads, block_on_close, request_queue_size = True, False, 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.broker_port, self.meddle = None, lambda request: False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.deaf = False
        address = "127.0.0.1", self.server.broker_port
        with contextlib.suppress(OSError), socket.create_connection(address) as broker:
            threading.Thread(target=self.pass_answers, args=(broker,), daemon=True).start()
            while size := self.rfile.read(4):
                request = self.rfile.read(int.from_bytes(size))
                self.deaf |= bool(self.server.meddle(int.from_bytes(request[:2])))
                broker.sendall(size + request)
            broker.shutdown(socket.SHUT_RDWR)

    def pass_answers(self, broker):
        with contextlib.suppress(OSError):
            while (data := broker.recv(1 << 20)) and not self.deaf:
                self.request.sendall(data)
        with contextlib.suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)
