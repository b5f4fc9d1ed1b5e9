"""Which client can log in how. What cannot work is refused before any connection is tried."""

from collections.abc import Mapping
from importlib import import_module
from types import ModuleType

lazy from confluent_kafka import KafkaException, Producer

from oddwatch.connectors.errors import UserError

TOKEN_URL = "sasl.oauthbearer.token.endpoint.url"


def for_confluent(properties: Mapping[str, str]) -> dict[str, str]:
    """The properties, with the user name and password as those of an OAuth client."""
    found, mechanism = dict(properties), properties.get("sasl.mechanism")
    if mechanism == "AWS_MSK_IAM":
        raise UserError("--sasl-mechanism AWS_MSK_IAM needs --client kafka-python")
    if mechanism == "GSSAPI" and not _confluent_has("sasl_gssapi"):
        raise UserError(
            "--sasl-mechanism GSSAPI needs --client kafka-python, "
            "as this confluent-kafka was built without Kerberos"
        )
    if mechanism == "OAUTHBEARER":
        if not any("oauthbearer" in name for name in found):
            raise UserError(f"--sasl-mechanism OAUTHBEARER needs --kafka-property {TOKEN_URL}=URL")
        if TOKEN_URL in found:
            found.setdefault("sasl.oauthbearer.method", "oidc")
        if "sasl.username" in found:
            found.setdefault("sasl.oauthbearer.client.id", found.pop("sasl.username"))
            found.setdefault("sasl.oauthbearer.client.secret", found.pop("sasl.password", ""))
    return found


def check_kafka_python(properties: Mapping[str, str]) -> None:
    """The client would meet each of these on its own thread, and only time out."""
    mechanism = properties.get("sasl.mechanism")
    if mechanism == "OAUTHBEARER":
        raise UserError("--sasl-mechanism OAUTHBEARER needs --client confluent")
    if mechanism == "GSSAPI":
        _optional("gssapi", mechanism, "kerberos")
    if mechanism == "AWS_MSK_IAM":
        session = _optional("botocore.session", mechanism, "aws").Session()
        try:
            if not session.get_config_variable("region"):
                raise UserError("AWS_MSK_IAM needs the cluster's region in AWS_DEFAULT_REGION")
            if session.get_credentials() is None:
                raise UserError("AWS_MSK_IAM found no AWS role, profile or access key")
        except import_module("botocore.exceptions").BotoCoreError as error:
            raise UserError(f"AWS_MSK_IAM: {error}") from None


def _optional(module: str, mechanism: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError, OSError:
        raise UserError(
            f"--sasl-mechanism {mechanism} needs the package {module.partition('.')[0]}: "
            f"in oddwatch's folder, run pip install '.[{extra}]'"
        ) from None


def _confluent_has(feature: str) -> bool:
    try:
        Producer({"builtin.features": feature, "log_level": 0})
    except KafkaException:
        return False
    return True
