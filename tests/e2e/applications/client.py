"""A client of each server, with its password and TLS. It takes one JSON request a line, on port 7000.

Like any client, it stays with one member until that fails it, and then tries the next.
"""

import base64
import http.client
import itertools
import json
import socket
import ssl
import sys
import threading
import time
from pathlib import Path

SERVER, NAMESPACE, PASSWORD = sys.argv[1:]
HOSTS = [f"db-{ordinal}.db.{NAMESPACE}.svc" for ordinal in range(4)]
TLS = ssl.create_default_context(cafile="/tls/ca.crt")
TIMEOUT = 5
socket.setdefaulttimeout(TIMEOUT)


class Sql:
    def prepare(self, connection, table):
        self.cursor, self.table = connection.cursor(), table
        self.cursor.execute(f"CREATE TABLE IF NOT EXISTS {table} (k INT PRIMARY KEY, v INT)")

    def put(self, key, value):
        self.cursor.execute(f"INSERT INTO {self.table} VALUES (%s, %s)", (key, value))

    def get(self, key):
        self.cursor.execute(f"SELECT v FROM {self.table} WHERE k = %s", (key,))
        return (self.cursor.fetchone() or [None])[0]


class Patroni(Sql):
    def __init__(self, host):
        import psycopg2

        connection = psycopg2.connect(
            host=host, user="postgres", password=PASSWORD, sslmode="verify-full", sslrootcert="/tls/ca.crt",
            target_session_attrs="read-write", connect_timeout=2, tcp_user_timeout=1000 * TIMEOUT,
        )
        connection.autocommit = True
        self.prepare(connection, "numbers")


class Galera(Sql):
    def __init__(self, host):
        import pymysql

        connection = pymysql.connect(
            host=host, user="root", password=PASSWORD, ssl=TLS, autocommit=True, connect_timeout=2, read_timeout=20,
        )
        connection.cursor().execute("CREATE DATABASE IF NOT EXISTS app")
        connection.cursor().execute("SET wsrep_sync_wait = 1")
        self.prepare(connection, "app.numbers")


class Mongodb:
    """The driver finds the primary itself."""

    client = None

    def __init__(self, _host):
        import pymongo

        Path("/tmp/identity.pem").write_text(Path("/tls/tls.key").read_text() + Path("/tls/tls.crt").read_text())
        Mongodb.client = Mongodb.client or pymongo.MongoClient(
            HOSTS[:3], replicaSet="rs0", username="root", password=PASSWORD, w="majority", tls=True,
            tlsCAFile="/tls/ca.crt", tlsCertificateKeyFile="/tmp/identity.pem",
        )

    def put(self, key, value):
        self.client.app.numbers.insert_one({"_id": key, "value": value})

    def get(self, key):
        return (self.client.app.numbers.find_one(key) or {}).get("value")


class Zookeeper:
    def __init__(self, host):
        from kazoo.client import KazooClient

        self.client = KazooClient(
            f"{host}:2281", use_ssl=True, ca="/tls/ca.crt", certfile="/tls/tls.crt", keyfile="/tls/tls.key",
        )
        self.client.start(timeout=2)

    def put(self, key, value):
        self.client.create_async(f"/{key}", str(value).encode()).get(timeout=TIMEOUT)

    def get(self, key):
        return int(self.client.get(f"/{key}")[0]) if self.client.exists(f"/{key}") else None

    def close(self):
        self.client.stop()
        self.client.close()


class Rabbitmq:
    """Every other key is in a stream. A read takes all that the queues have, and gives it back."""

    KINDS = ("quorum", "stream")

    def __init__(self, host):
        import pika

        self.connection = pika.BlockingConnection(pika.ConnectionParameters(
            host, 5671, credentials=pika.PlainCredentials("app", PASSWORD), ssl_options=pika.SSLOptions(TLS, host),
            heartbeat=10,
        ))
        self.channel, self.found = self.connection.channel(), {}
        for kind in self.KINDS:
            self.channel.queue_declare(kind, durable=True, arguments={"x-queue-type": kind})
        self.channel.confirm_delivery()

    def put(self, key, value):
        self.channel.basic_publish("", self.KINDS[key % 2], json.dumps([key, value]), mandatory=True)

    def get(self, key):
        if key not in self.found:
            channel = self.connection.channel()
            while (body := channel.basic_get("quorum")[2]) is not None:
                self.found.update([json.loads(body)])
            channel.basic_qos(prefetch_count=50000)
            for _, _, body in channel.consume("stream", arguments={"x-stream-offset": "first"}, inactivity_timeout=3):
                if body is None:
                    break
                self.found.update([json.loads(body)])
            channel.close()
        return self.found.get(key)


class Nats:
    """Every other key is in a stream that has one replica, which a member that leaves has to give away."""

    def __init__(self, host):
        plain = socket.create_connection((host, 4222))
        plain.makefile("rb", buffering=0).readline()
        self.stream, self.inboxes = TLS.wrap_socket(plain, server_hostname=host).makefile("rwb"), itertools.count()
        login = {"user": "app", "pass": PASSWORD, "verbose": False, "headers": True, "no_responders": True}
        self.stream.write(f"CONNECT {json.dumps(login)}\r\nSUB inbox.* 1\r\n".encode())
        for name, replicas in [("odd", 1), ("even", 3)]:
            if "error" in self.request(f"$JS.API.STREAM.INFO.{name}", None):
                config = {"name": name, "subjects": [f"{name}.*"], "num_replicas": replicas}
                assert "error" not in self.request(f"$JS.API.STREAM.CREATE.{name}", config)

    def request(self, subject, body):
        text, inbox = "" if body is None else json.dumps(body), f"inbox.{next(self.inboxes)}"
        self.stream.write(f"PUB {subject} {inbox} {len(text)}\r\n{text}\r\n".encode())
        while True:
            self.stream.flush()
            words = self.stream.readline().split()
            if words[0] == b"PING":
                self.stream.write(b"PONG\r\n")
            elif words[0] in (b"MSG", b"HMSG"):
                payload = self.stream.read(int(words[-1]) + 2)
                if words[1] == inbox.encode():
                    return json.loads(payload)

    def put(self, key, value):
        reply = self.request(f"{['even', 'odd'][key % 2]}.{key}", value)
        assert "error" not in reply, reply

    def get(self, key):
        name = ["even", "odd"][key % 2]
        reply = self.request(f"$JS.API.STREAM.MSG.GET.{name}", {"last_by_subj": f"{name}.{key}"})
        if reply.get("error", {}).get("code") == 404:
            return None
        return int(base64.b64decode(reply["message"]["data"]))


class Vault:
    token = ""

    def __init__(self, host):
        self.connection = http.client.HTTPSConnection(host, 8200, context=TLS, timeout=20)

    def request(self, method, path, body=None):
        self.connection.request(method, f"/v1/{path}", body and json.dumps(body), {"X-Vault-Token": Vault.token})
        reply = self.connection.getresponse()
        text = reply.read()
        assert reply.status < 300 or (reply.status, method) == (404, "GET"), text
        return json.loads(text or "{}")

    def initialize(self):
        reply = self.request("PUT", "sys/init", {"secret_shares": 1, "secret_threshold": 1})
        Vault.token = reply["root_token"]
        threading.Thread(target=Vault.keep_unsealing, args=reply["keys"], daemon=True).start()
        return Vault.token

    @staticmethod
    def keep_unsealing(key):
        for host in itertools.cycle(HOSTS):
            try:
                vault = Vault(host)
                status = vault.request("GET", "sys/seal-status")
                if status["initialized"] and status["sealed"]:
                    time.sleep(3)
                    vault.request("PUT", "sys/unseal", {"key": key})
            except Exception as error:  # noqa: BLE001 A member may be down in any way.
                print(host, error, flush=True)
            time.sleep(0.2)

    def put(self, key, value):
        self.request("PUT", f"cubbyhole/{key}", {"value": value})

    def get(self, key):
        return self.request("GET", f"cubbyhole/{key}").get("data", {}).get("value")


def serve():
    hosts, client = itertools.cycle(HOSTS), None
    listener = socket.create_server(("", 7000))
    listener.settimeout(None)
    while True:
        connection = listener.accept()[0]
        connection.settimeout(None)
        for line in connection.makefile():
            verb, *arguments = json.loads(line)
            try:
                client = client or globals()[SERVER.title()](next(hosts))
                reply = {"Ok": getattr(client, verb)(*arguments)}
            except Exception as error:  # noqa: BLE001 Each library has its own, and all are a failed request.
                getattr(client, "close", lambda: None)()
                reply, client = {"Err": repr(error)}, None
            connection.sendall(f"{json.dumps(reply)}\n".encode())


serve()
