"""Starts PostgreSQL, Redis or nginx on a Unix socket in the current directory, and runs its clients."""

import contextlib
import glob
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator

import load

SOCKET = os.path.abspath(".s.PGSQL.5432")  # PostgreSQL requires this name


def connect() -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(SOCKET)
    return connection


@contextlib.contextmanager
def run_server(*command: str, user: str | None = None) -> Iterator[int]:
    with subprocess.Popen(command, user=user, stdout=sys.stderr) as process:
        try:
            while not os.path.exists(SOCKET):
                if process.poll() is not None:
                    sys.exit(f"{command[0]} did not start")
                time.sleep(0.1)
            yield process.pid
        finally:
            process.send_signal(signal.SIGINT)


def run_query(client: subprocess.Popen[str], query: str) -> str:
    assert client.stdin and client.stdout
    print(query, file=client.stdin, flush=True)
    return client.stdout.readline()


def run_postgres(case: str) -> None:
    programs = max(glob.glob("/usr/lib/postgresql/*/bin"))
    shutil.chown(".", "nobody")
    initdb = [f"{programs}/initdb", "--no-sync", "--no-locale", "-A", "trust", "-U", "shop", "data"]
    subprocess.run(initdb, user="nobody", stdout=sys.stderr, check=True)
    options = ["-D", "data", "-h", "", "-p", "5432", "-k", os.getcwd(), "-F"]
    login = ["-h", os.getcwd(), "-p", "5432", "-U", "shop", "-d", "postgres"]
    with run_server(f"{programs}/postgres", *options, user="nobody") as pid:
        while subprocess.run([f"{programs}/pg_isready", "-q", *login], check=False).returncode:
            time.sleep(0.2)
        psql = [f"{programs}/psql", "-XqAt", "-v", "ON_ERROR_STOP=1", *login]
        table = "create table orders as select i id, i % 50 customer from generate_series(1, 500) i"
        subprocess.run([*psql, "-c", table], check=True)
        pipe = subprocess.PIPE
        clients = [subprocess.Popen(psql, stdin=pipe, stdout=pipe, text=True) for _ in range(3)]
        used_bytes = [0] * len(clients)

        def tick(number: int) -> int:
            index = number % len(clients)
            query = f"prepare q{number}(int) as select count(*), max(id) from orders where customer = $1;"
            query += f"execute q{number}({number % 50});"
            run_query(clients[index], query + (f"deallocate q{number};" if case == "postgres" else ""))
            if number % 10 == 0 or not used_bytes[index]:
                usage = "select sum(total_bytes) from pg_backend_memory_contexts;"
                used_bytes[index] = int(run_query(clients[index], usage))
            return sum(used_bytes)

        load.run(pid, tick)


def run_redis(case: str) -> None:
    options = ["--port", "0", "--unixsocket", SOCKET, "--save", ""]
    if case == "redis":
        options += ["--maxmemory", "16mb", "--maxmemory-policy", "allkeys-lru"]
    with run_server("redis-server", *options) as pid, connect().makefile("rw", newline="\r\n") as stream:

        def run_command(command: str) -> str:
            print(command, file=stream, flush=True)
            reply = stream.readline()
            assert not reply.startswith("-"), reply
            while command == "INFO memory" and (line := stream.readline()) != "\r\n":
                reply += line
            return stream.readline() if command.startswith("XADD") else reply

        def tick(number: int) -> int:
            for i in range(9000 if case == "redis" and number == 0 else 12):
                run_command(f"SET page:{number if case == 'redis' else 0}:{i} {'v' * 2000}")
                if case == "redis-list":
                    run_command(f"RPUSH jobs {'j' * 2000}")
                elif case == "redis-stream":
                    run_command(f"XADD events * body {'e' * 1800}")
            return int(re.findall(r"used_memory:(\d+)", run_command("INFO memory"))[0])

        load.run(pid, tick)


def run_nginx(case: str) -> None:
    buffer_bytes, pool_bytes = 64 << 10, 4096
    directories = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    with open("nginx.conf", "w", encoding="ascii") as file:
        file.write(f"""
            daemon off; pid nginx.pid; worker_processes 2; worker_rlimit_nofile 4096;
            events {{ worker_connections 4000; }}
            http {{
                access_log off; gzip on; gzip_types text/plain;
                client_header_buffer_size {buffer_bytes}; client_header_timeout 1h;
                {" ".join(f"{directory}_temp_path temp;" for directory in directories)}
                server {{ listen unix:{SOCKET}; return 200 "{"hello " * 500}"; }}
            }}""")
    stalled: list[socket.socket] = []

    def tick(number: int) -> int:
        for _ in range(2):
            with connect() as client:
                client.sendall(b"GET / HTTP/1.1\r\nHost: a\r\nAccept-Encoding: gzip\r\n")
                client.sendall(b"Connection: close\r\n\r\n")
                assert b"200 OK" in client.makefile("rb").read()
        if case == "nginx-stalled" and number % 2 == 0 and len(stalled) < 1000:
            stalled.append(connect())
            stalled[-1].sendall(b"GET / HTTP/1.1\r\nCookie: " + b"c" * (buffer_bytes - 100))
        return len(stalled) * (buffer_bytes + pool_bytes)

    with run_server("/usr/sbin/nginx", "-p", os.getcwd(), "-e", "stderr", "-c", "nginx.conf") as pid:
        load.run(pid, tick)


RUNNERS = {"postgres": run_postgres, "redis": run_redis, "nginx": run_nginx}
RUNNERS[sys.argv[1].split("-")[0]](sys.argv[1])
