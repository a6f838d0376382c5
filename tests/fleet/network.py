"""Real NATS servers on loopback, and a link to them that can be cut."""

import asyncio
import contextlib
import json
import shutil
import socket
import subprocess
import threading
import urllib.request

import nats

from tests.support.process import eventually, free_address, need_program


class NatsServer:
    """Keeps its addresses and data over restarts."""

    def __init__(self, folder):
        self.folder = folder
        self.address, self.route, self._monitor = free_address(), free_address(), free_address()
        self.url = f"nats://{self.address}"
        self._process = None

    def start(self, *flags):
        host, port = self.address.split(":")
        command = [need_program("nats-server"), "-js", "-sd", self.folder, "-a", host, "-p", port]
        command += ["-m", self._monitor.split(":")[1], *flags]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        eventually(self._is_listening)
        return self

    def restart(self, *flags):
        self.kill()
        self.start(*flags)

    def lose_disk(self):
        self.kill()
        shutil.rmtree(self.folder)
        self.start()

    def limit_store(self, size):
        config = self.folder.with_suffix(".conf")
        config.write_text(f"jetstream {{ max_file_store: {size} }}")
        self.restart("-c", config)

    def configure(self, stream, **changes):
        """As an operator would."""

        async def update():
            async with await nats.connect(self.url) as client:
                jetstream = client.jetstream()
                await jetstream.update_stream(
                    (await jetstream.stream_info(stream)).config, **changes
                )

        eventually(lambda: self.stream(stream))
        asyncio.run(update())

    def purge(self, stream):
        async def purge():
            async with await nats.connect(self.url) as client:
                await client.jetstream().purge_stream(stream)

        asyncio.run(purge())

    def _is_listening(self):
        """The port for clients is the last that it opens."""
        assert self._process.poll() is None, "nats-server did not start"
        with contextlib.suppress(OSError), socket.create_connection(_endpoint(self.address)):
            return True

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _report(self):
        url = f"http://{self._monitor}/jsz?streams=true"
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=10) as reply:
            return json.load(reply)
        return {}

    def stream(self, name):
        accounts = self._report().get("account_details", ())
        streams = [each for account in accounts for each in account.get("stream_detail", ())]
        return next((each for each in streams if each["name"] == name), {})

    def leader_of(self, stream):
        return self.stream(stream).get("cluster", {}).get("leader")


@contextlib.contextmanager
def cluster(folder):
    """Three servers, which tell clients nothing of each other."""
    servers = [NatsServer(folder / f"nats{number}") for number in range(3)]
    routes = ",".join(f"nats://{server.route}" for server in servers)
    with contextlib.ExitStack() as stack:
        for server in servers:
            stack.callback(server.kill)
            server.start(
                *("--name", server.folder.name, "--cluster_name", "fleet", "--no_advertise"),
                *("--cluster", f"nats://{server.route}", "--routes", routes),
            )
        yield servers


class Link:
    """A TCP proxy to the first server that answers. When cut, it silently drops bytes."""

    def __init__(self, *servers):
        self._targets = [_endpoint(server.address) for server in servers]
        address = free_address()
        self.url = f"nats://{address}"
        self._listener = socket.create_server(_endpoint(address))
        self._clients = []
        self._is_cut = False
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._is_cut = True

    def mend(self):
        # A connection that has lost bytes cannot go on.
        _hang_up(*self._clients)
        self._is_cut = False

    def say(self, line):
        """As if from the server."""
        self._clients[-1].sendall(line)

    def close(self):
        _hang_up(self._listener, *self._clients)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self._is_cut or not (server := self._dial()):
                    client.close()
                    continue
                self._clients.append(client)
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _dial(self):
        for target in self._targets:
            with contextlib.suppress(OSError):
                return socket.create_connection(target)
        return None

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not self._is_cut:
                    sink.sendall(data)
        _hang_up(source, sink)


def _endpoint(address):
    host, port = address.split(":")
    return host, int(port)


def _hang_up(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
