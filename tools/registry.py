"""A real schema registry for the tests and the benchmarks: Apicurio, in memory."""

import os
import subprocess
import tarfile
import tempfile
import time
from contextlib import contextmanager, suppress

import httpx

from broker import QUICK_JAVA, docker_answers, fetched, free_ports

VERSION = "2.3.1.Final"
ARTIFACT = f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
API = "/apis/ccompat/v6"


@contextmanager
def any_registry():
    """The address of KAFKA_REGISTRY, a container or Apicurio's own jars."""
    if url := os.environ.get("KAFKA_REGISTRY"):
        yield url
    elif docker_answers():
        from testcontainers.core.container import DockerContainer

        image = DockerContainer(f"apicurio/apicurio-registry-mem:{VERSION}")
        with image.with_exposed_ports(8080) as container:
            host, port = container.get_container_host_ip(), container.get_exposed_port(8080)
            yield answering(f"http://{host}:{port}{API}")
    else:
        with local_registry() as url:
            yield url


@contextmanager
def local_registry():
    jar = fetched(f"apicurio-{VERSION}", download, "KAFKA_REGISTRY")
    [port] = free_ports(1)
    settings = ["quarkus.http.host=127.0.0.1", f"quarkus.http.port={port}"]
    settings += ["registry.enable.sentry=false"]
    command = [*QUICK_JAVA, *(f"-D{setting}" for setting in settings), "-jar"]
    command.append(jar / f"apicurio-registry-app-{VERSION}-runner.jar")
    with tempfile.TemporaryDirectory(prefix="registry-") as folder:
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        try:
            yield answering(f"http://127.0.0.1:{port}{API}")
        finally:
            process.kill()
            process.wait()


def download(maven, draft):
    maven("dependency:copy", f"-Dartifact={ARTIFACT}", "-DoutputDirectory=.")
    with tarfile.open(next(draft.glob("*.tar.gz"))) as archive:
        archive.extractall(draft / "jars", filter="data")


def answering(url):
    deadline = time.monotonic() + 120
    with httpx.Client() as client:
        while time.monotonic() < deadline:
            with suppress(httpx.HTTPError):
                client.get(f"{url}/subjects").raise_for_status()
                return url
            time.sleep(0.1)
    raise RuntimeError(f"The schema registry at {url} did not start.")
