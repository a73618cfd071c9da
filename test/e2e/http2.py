"""Just enough HTTP/2 to send a gRPC call at a moment when a real client would seldom do so."""

import struct

DATA, HEADERS, SETTINGS, GOAWAY = 0, 1, 4, 7
END_STREAM = ACK = 1
END_HEADERS = 4


class Connection:
    def __init__(self, socket):
        self.socket, self.reader = socket, socket.makefile("rb")
        socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.send(SETTINGS)
        self.receive(SETTINGS)
        self.send(SETTINGS, flags=ACK)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reader.close()
        self.socket.close()

    def send(self, kind, payload=b"", flags=0, stream=0):
        header = len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream)
        self.socket.sendall(header + payload)

    def receive(self, wanted):
        """The payload of the next frame of that kind. It ignores the others, pings included."""
        while True:
            header = self.reader.read(9)
            assert header, "the server closed the connection"
            kind, flags = header[3:5]
            payload = self.reader.read(int.from_bytes(header[:3]))
            if kind == wanted:
                return payload
            assert not (kind == HEADERS and flags & END_STREAM), f"the call ended: {payload}"

    def call(self, path, message):
        """Gives the reply's message. A connection takes only one call."""
        fields = {
            ":method": "POST",
            ":scheme": "http",
            ":path": path,
            ":authority": "localhost",
            "content-type": "application/grpc",
            "te": "trailers",
        }
        literals = b"".join(
            b"\0" + b"".join(bytes([len(text)]) + text.encode() for text in field)
            for field in fields.items()
        )
        self.send(HEADERS, literals, END_HEADERS, stream=1)
        self.send(DATA, struct.pack(">BI", 0, len(message)) + message, END_STREAM, stream=1)
        return self.receive(DATA)[5:]
