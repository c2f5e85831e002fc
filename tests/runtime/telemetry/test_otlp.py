import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from quickturn.runtime.record import Record
from quickturn.runtime.telemetry.otlp import OtlpExporter

WITHOUT_AN_ENDPOINT = """
import sys
from quickturn.runtime.scheduler import Scheduler
from quickturn.runtime.settings import Settings
from quickturn.runtime.telemetry.monitor import Monitor
from quickturn.runtime.record import Record

monitor = Monitor(Settings(home=sys.argv[1]), Scheduler())
monitor.end(Record(owner="ann"))
monitor.close()
sys.exit("opentelemetry" in sys.modules)
"""


def test_opentelemetry_is_not_loaded_without_an_endpoint(tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_AN_ENDPOINT, tmp_path], check=True, timeout=60)


def test_a_collector_on_this_machine_is_reached_without_the_proxy(monkeypatch):
    paths = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            paths.append(self.path)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("http_proxy", url)  # as a proxy, it would be sent the whole URL
        monkeypatch.setenv("no_proxy", "other.test")
        exporter = OtlpExporter(url)
        exporter.export(Record(time.time(), trace_low=1, span=1), ["end"])
        exporter.close()
    assert paths == ["/v1/traces"]
