"""For each input line, serves 100 JSON requests: in the main thread, or in a worker if given an argument."""

import json
import os
import sys
import threading


def handle_request(number: int) -> str:
    rows = [{"id": i, "name": f"user-{i * number}", "tags": [i % 7, i * 0.5]} for i in range(50)]
    return json.dumps(sorted(json.loads(json.dumps(rows)), key=lambda row: row["name"]))


def serve_requests() -> None:
    print("reply", os.getpid(), flush=True)
    for _ in sys.stdin:
        for number in range(100):
            handle_request(number)
        print("reply 0", flush=True)


if len(sys.argv) > 1:
    worker = threading.Thread(target=serve_requests)
    worker.start()
    worker.join()
else:
    serve_requests()
