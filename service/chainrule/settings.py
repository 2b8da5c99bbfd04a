"""What an operator can set. Each field is also the environment variable CHAINRULE_<FIELD>."""

import ipaddress
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    HttpUrl,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from chainrule.limits import MB
from chainrule.machine import usable_memory

_URL = r"^[\w+]+://"
_SECRET = re.compile(r"(whsec_)?([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2,3}={0,2})?")


def host_name(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CHAINRULE_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    data_dir: Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())] = Path(
        "chainrule-data"
    )
    # Left out, these are SQLite, Celery's filesystem transport and files in the data folder.
    database_url: str | None = Field(None, repr=False, pattern=_URL)
    broker_url: str | None = Field(None, repr=False, pattern=_URL)
    storage_url: str | None = Field(None, repr=False, pattern=_URL)

    # Where workers read pretrained weights, instead of downloading them.
    pretrained_dir: Path | None = None
    lease_seconds: PositiveFloat = 15
    checkpoint_seconds: PositiveFloat = 10
    worker_cores: PositiveInt | None = None

    allowed_hosts: str = ""
    # A header cannot carry other characters, so such a key could never be sent.
    api_key: str | None = Field(None, repr=False, pattern=r"^[!-~]+$")
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)
    ] = "info"

    webhook_url: HttpUrl | None = Field(None, repr=False)
    webhook_secret: str | None = Field(None, repr=False, validate_default=True)

    max_queued_jobs: PositiveInt = 10_000
    max_job_memory_mb: PositiveInt = 16_384
    body_timeout_seconds: PositiveFloat = 30
    max_open_streams: PositiveInt = 200
    file_cache_mb: PositiveInt = 20_480
    model_cache_mb: PositiveInt = Field(
        default_factory=lambda: min(1_024, usable_memory() // MB // 4)
    )

    @cached_property
    def allowed_names(self) -> frozenset[str]:
        listed = self.allowed_hosts.replace(",", " ").split()
        return frozenset(host_name(entry.split("//")[-1]) for entry in listed) - {""}

    @field_validator("allowed_hosts")
    @classmethod
    def _refuse_wildcards(cls, hosts: str) -> str:
        if "*" in hosts:
            raise ValueError("list each name in full, without *")
        return hosts

    @field_validator("webhook_secret")
    @classmethod
    def _check_secret(cls, secret: str | None, info: ValidationInfo) -> str | None:
        if "webhook_url" in info.data and bool(secret) != bool(info.data["webhook_url"]):
            raise ValueError("set both this and CHAINRULE_WEBHOOK_URL, or neither")
        if secret and not _SECRET.fullmatch(secret):
            raise ValueError("it must be base64, such as whsec_$(openssl rand -base64 32)")
        return secret
