"""A client that follows a run as a browser would, reconnecting by `Last-Event-ID`."""

import json
import threading
import time

import httpx


def server_sent_events(lines):
    """(id, event, data) for each whole event."""
    fields = {}
    for line in lines:
        name, _, value = line.partition(": ")
        if name:
            fields[name] = value
        elif fields and not line:
            yield fields.get("id"), fields["event"], json.loads(fields["data"])
            fields = {}


def follow(http, urls, path, events, patience=150):
    """Add the run's events to `events`, trying each server in turn. Returns how many tries."""
    deadline, connections = time.monotonic() + patience, 0
    while time.monotonic() < deadline:
        url = urls[connections % len(urls)]
        connections += 1
        headers = {"Last-Event-ID": events[-1][0] if events else "-1"}
        try:
            with http.stream("GET", f"{url}{path}/stream", headers=headers) as response:
                if response.status_code != 503:
                    assert response.status_code == 200, response.read()
                    for event in server_sent_events(response.iter_lines()):
                        events.append(event)
                    return connections
        except httpx.TransportError:
            pass
        time.sleep(0.1)
    raise TimeoutError(f"the stream of {path} did not end")


class Follower(threading.Thread):
    def __init__(self, urls, path):
        super().__init__(daemon=True)
        self.urls, self.path, self.events, self.connections = urls, path, [], None
        self.start()

    def run(self):
        with httpx.Client(timeout=30) as http:
            self.connections = follow(http, self.urls, self.path, self.events)

    def data(self, name):
        return [data for _, event, data in self.events if event == name]

    def finish(self):
        """Wait for the stream's clean end, and check that it had no gap and no repeat."""
        self.join(150)
        assert self.connections, "the stream did not end cleanly"
        assert [int(event[0]) for event in self.events] == list(range(len(self.events)))
        return self
