"""A real Kafka broker for the tests, the benchmarks and the demo."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

VERSION = "4.1.2"
USER, PASSWORD = "tester", "a-password-for-tests"
QUICK_JAVA = ["java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]

POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>urnstream</groupId><artifactId>jars</artifactId><version>1</version>
<dependencies><dependency><groupId>{}</groupId><artifactId>{}</artifactId>
<version>{}</version></dependency></dependencies></project>"""


class NoBroker(Exception):
    pass


@contextmanager
def any_broker():
    """The address of KAFKA_BOOTSTRAP, a container or Kafka's own jars, and the process if ours."""
    if address := os.environ.get("KAFKA_BOOTSTRAP"):
        yield address, None
    elif docker_answers():
        from testcontainers.kafka import KafkaContainer

        with KafkaContainer().with_kraft() as container:
            yield container.get_bootstrap_server(), None
    else:
        with local_broker() as broker:
            yield broker.address, broker


@contextmanager
def local_broker(changes=None):
    with tempfile.TemporaryDirectory(prefix="kafka-") as folder:
        broker = LocalBroker(Path(folder), changes)
        try:
            broker.start()
            yield broker
        finally:
            broker.stop()


def docker_answers():
    try:
        return subprocess.run(["docker", "info"], capture_output=True, timeout=10).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def fetched(name, download, variable=None):
    """A folder of jars in the cache. `download(maven, draft)` puts them in `draft / "jars"`.

    `variable` can name a running server instead.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "urnstream"
    folder = cache / name
    if not shutil.which("java") or not (folder.exists() or shutil.which("mvn")):
        others = f"set {variable}, start Docker, or " if variable else ""
        raise NoBroker(f"No {name}: {others}install Java 17 and Maven.")
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as draft:

            def maven(*arguments):
                command = ["mvn", "-q", "-B", *arguments]
                done = subprocess.run(command, cwd=draft, capture_output=True, text=True)
                if done.returncode:
                    raise NoBroker(f"Maven could not fetch {name}: {done.stdout[-500:]}")

            download(maven, Path(draft))
            if not folder.exists():
                Path(draft, "jars").rename(folder)
    return folder


def with_dependencies(group, artifact, version):
    """A `download` for `fetched`."""

    def download(maven, draft):
        (draft / "pom.xml").write_text(POM.format(group, artifact, version))
        maven("dependency:copy-dependencies", "-DoutputDirectory=jars")

    return download


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


class LocalBroker:
    """One KRaft process on loopback, with a plain listener and one for SASL over TLS."""

    def __init__(self, folder, changes=None):
        self.process, self.data = None, folder / "data"
        download = with_dependencies("org.apache.kafka", "kafka_2.13", VERSION)
        jars = fetched(f"kafka-{VERSION}", download, "KAFKA_BOOTSTRAP")
        self.java = [*QUICK_JAVA, "-Xms1g", "-Xmx1g", "-cp", f"{jars}/*"]
        self.port, secure, controller = free_ports(3)
        self.address, self.secure_address = f"127.0.0.1:{self.port}", f"127.0.0.1:{secure}"
        self.config, self.certificate = folder / "server.properties", folder / "broker.pem"
        store = ["-keystore", folder / "broker.p12", "-storepass", PASSWORD, "-alias", "broker"]
        subject = ["-keyalg", "EC", "-dname", "CN=127.0.0.1", "-ext", "SAN=ip:127.0.0.1"]
        for step in (["-genkeypair", *subject], ["-exportcert", "-rfc", "-file", self.certificate]):
            subprocess.run(["keytool", *step, *store], check=True, capture_output=True)
        listeners = f"PLAINTEXT://{self.address},SASL_SSL://{self.secure_address}"
        login = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,"
            "CONTROLLER:PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{login} user_{USER}="{PASSWORD}";',
            "ssl.keystore.location": folder / "broker.p12",
            "ssl.keystore.password": PASSWORD,
            "log.dirs": self.data,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "num.partitions": 3,
            "auto.create.topics.enable": "false",
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 3000,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
        } | (changes or {})
        self.config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        tool = ["kafka.tools.StorageTool", "format", "-t", "urnstream-test-cluster", "-c"]
        subprocess.run([*self.java, *tool, self.config], check=True, capture_output=True)

    def start(self):
        from kafka import KafkaAdminClient

        log = self.config.with_name("broker.log")
        with log.open("ab") as output:
            command = [*self.java, "kafka.Kafka", self.config]
            self.process = subprocess.Popen(command, stdout=output, stderr=output, process_group=0)
        for _ in range(600):
            if listens(self.port):
                return KafkaAdminClient(bootstrap_servers=self.address).close()
            if self.process.poll() is not None:
                break
            time.sleep(0.1)
        raise RuntimeError(f"Kafka did not start: {log.read_text()[-2000:]}")

    def stop(self, how=signal.SIGKILL):
        if self.process:
            self.process.send_signal(how)
            self.process.wait()

    @contextmanager
    def stalled(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)
