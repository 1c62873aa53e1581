"""A service whose cache key includes a timestamp, so it never hits. See docs/finding-a-leak.md."""

import json
import time

QUOTES: dict[tuple[str, float], dict[str, object]] = {}


def quote(request: str) -> dict[str, object]:
    key = (request, time.time())
    if key not in QUOTES:
        QUOTES[key] = {"order": json.loads(request), "price": 9.5}
    return QUOTES[key]


for number in range(200_000):
    json.dumps(quote(json.dumps({"item": number % 50, "count": 3})))
    time.sleep(0.005)
