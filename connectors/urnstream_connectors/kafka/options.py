"""A `kafka://` address and the `[kafka]` table of settings."""

import os
import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Annotated, Any, Literal

import msgspec

from urnstream.base.errors import UrnstreamError, listed, quoted

_ADDRESS = re.compile(r"kafka://([^/@?\s]+)/([\w.-]{1,249}(?:,[\w.-]{1,249})*)", re.ASCII)
_REGISTRY = re.compile(r"https?://[^/@?#\s]+(/[^@?#\s]*)?")
_SHARE = re.compile(r"(\d+)/(\d+)")
_SECRETS = {"sasl_password": "KAFKA_SASL_PASSWORD", "ssl_key_password": "KAFKA_SSL_KEY_PASSWORD"}


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    client: Literal["auto", "kafka-python", "confluent-kafka"] = "auto"
    group: str = "urnstream"
    start: str = "earliest"
    registry: str | None = None
    output_format: Literal["json", "avro"] = "json"
    partitions: str | int | list[int] | None = None
    delivery: Literal["exactly-once", "at-least-once"] = "exactly-once"
    append: bool = False
    commits_topic: str = "urnstream-commits"
    timeout_seconds: Annotated[int, msgspec.Meta(ge=5, le=900)] = 120
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: str = "PLAIN"
    sasl_username: str | None = None
    ssl_cafile: str | None = None
    ssl_certfile: str | None = None
    ssl_keyfile: str | None = None
    common: dict[str, Any] = {}
    consumer: dict[str, Any] = {}
    producer: dict[str, Any] = {}

    def security(self, names: Mapping[str, str]) -> dict[str, Any]:
        """The settings that every connection needs, renamed for one client."""
        given = {name: getattr(self, name) for name in self.__struct_fields__ if name in names}
        given |= {name: os.environ.get(variable) for name, variable in _SECRETS.items()}
        if not self.security_protocol.startswith("SASL"):
            given = {name: value for name, value in given.items() if not name.startswith("sasl")}
        return {names[name]: value for name, value in given.items() if value} | self.common


def takes(share: object, partition: int) -> bool:
    """Whether a value of `kafka.partitions` includes the partition.

    >>> takes("1/3", 4), takes([0, 2], 1), takes("all", 7)
    (True, False, True)
    """
    text = re.sub(r"[\[\] ]", "", str(share))
    if text == "all":
        return True
    if (fraction := _SHARE.fullmatch(text)) and int(fraction[1]) < int(fraction[2]):
        return partition % int(fraction[2]) == int(fraction[1])
    if not re.fullmatch(r"\d+(,\d+)*", text):
        raise UrnstreamError(
            f"kafka.partitions is {quoted(share)}. Give numbers such as 0,1,2, "
            "a share from 0/3 to 2/3, or all."
        )
    return partition in map(int, text.split(","))


def read_options(table: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> Options:
    """`inherited` comes from a checkpoint, and stands for what the table leaves out."""
    values = dict(inherited or {})
    values |= {name.replace("-", "_"): _expanded(value) for name, value in table.items()}
    if isinstance(values.get("start"), date | int):  # TOML has dates of its own
        values["start"] = str(values["start"])
    for name in values.keys() & _SECRETS.keys():
        raise UrnstreamError(
            f"Keep kafka.{name} out of the settings. Set {_SECRETS[name]} instead."
        )
    try:
        options = msgspec.convert(values, Options, strict=False)
    except msgspec.ValidationError as error:
        known = listed(Options.__struct_fields__, 20)
        raise UrnstreamError(f"In the Kafka settings: {error}. They are {known}.") from None
    if options.sasl_username and not os.environ.get(_SECRETS["sasl_password"]):
        raise UrnstreamError(
            f"kafka.sasl_username needs a password. Set {_SECRETS['sasl_password']}."
        )
    if options.registry and not _REGISTRY.fullmatch(options.registry):
        # The address is not repeated, since it may hold a password.
        raise UrnstreamError(
            "Write kafka.registry as https://host:port, with any path. A login goes in "
            "KAFKA_REGISTRY_USERNAME and KAFKA_REGISTRY_PASSWORD."
        )
    if options.partitions is not None:
        takes(options.partitions, 0)
    return options


def _expanded(value: Any) -> Any:
    """`${NAME}` stands for an environment variable, which keeps any secret out of the file."""
    if isinstance(value, dict):
        return {name: _expanded(item) for name, item in value.items()}
    if isinstance(value, str) and (match := re.fullmatch(r"\$\{(\w+)\}", value)):
        if match[1] not in os.environ:
            raise UrnstreamError(f"The Kafka settings use {value}. Set that variable.")
        return os.environ[match[1]]
    return value


def split_inputs(targets: Sequence[str]) -> tuple[str, list[str]]:
    """
    >>> split_inputs(["kafka://a:9092,b:9092/eu,us"])
    ('a:9092,b:9092', ['eu', 'us'])
    """
    servers, topics = zip(*map(split_address, targets), strict=True)
    if len(set(servers)) > 1:
        raise UrnstreamError("A run reads one cluster. Name its topics as kafka://host:port/a,b.")
    return servers[0], list(dict.fromkeys(",".join(topics).split(",")))


def split_address(target: str) -> tuple[str, str]:
    if not (match := _ADDRESS.fullmatch(target)):
        # The address is not repeated, since it may hold a password.
        raise UrnstreamError(
            "Write a Kafka address as kafka://host:port/topic. Other settings go in the [kafka] "
            f"table or --set kafka.NAME=VALUE, and a password in {_SECRETS['sasl_password']}."
        )
    return match[1], match[2]
