"""Mints temporary S3 keys that open a few paths: by STS, or at Cloudflare R2 by a signature."""

import base64
import hashlib
import hmac
import json
import math
import os
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from runner.credentials import MACHINE_ROLE
from runner.store.bucket import TIMEOUTS, Refused
from runner.store.s3 import S3Key, s3_endpoint, s3_region, translated

_HOUR = 3600
_SHORTEST_SECONDS = 900  # STS mints nothing shorter
_FEDERATION_SECONDS = 36 * _HOUR
_ROLE_SECONDS = 12 * _HOUR  # at AWS, where a role's own setting may be as low as one hour
_R2_SECONDS = 168 * _HOUR
_CLOCK_SECONDS = 120  # by which the server's clock may be behind ours
_POLICY_CHARACTERS = 2048
_PARTITIONS = (("cn-", "aws-cn"), ("us-gov-", "aws-us-gov"))
_R2_HOST = ".r2.cloudflarestorage.com"


class ShortLived(Refused):
    """The service mints keys, but none that lasts for as long as was asked."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"a minted key lasts for {seconds / _HOUR:.0f} h at most")
        self.seconds = seconds


def mint(name: str, folders: Sequence[str], files: Sequence[str], seconds: float) -> list[S3Key]:
    """Keys that can read and write `folders`, and read `files`. Both are URIs in one bucket.

    The first key opens the first folder. `name` is what the service's logs call their holder.
    Every failure is an OSError.
    """
    if wild := re.search(r"[*?]|\$\{", folders[0]):  # not every server can escape these
        raise Refused(f"a policy would take the {wild[0]} in its name for a pattern")
    lifetime = max(math.ceil(seconds), _SHORTEST_SECONDS)
    ask = partial(_ask_sts, _sts(), name)
    keys = _mint(ask, tuple(folders), True, lifetime)
    return keys + (_mint(ask, tuple(files), False, lifetime) if files else [])


def own_key() -> S3Key:
    """The identity that boto3 finds on this computer."""
    import boto3

    with translated():
        if (found := boto3.Session().get_credentials()) is None:
            raise Refused("boto3 finds no credentials here")
        frozen = found.get_frozen_credentials()
    return S3Key(frozen.access_key, frozen.secret_key, frozen.token)


def arn_of(uri: str) -> str:
    region = (s3_region() if _is_aws() else None) or ""
    partition = next((name for start, name in _PARTITIONS if region.startswith(start)), "aws")
    return f"arn:{partition}:s3:::{uri.removeprefix('s3://')}"


def _mint(
    ask: Callable[[str, int], Any], paths: tuple[str, ...], writable: bool, seconds: int
) -> list[S3Key]:
    """One key, or as many as it takes for each one's policy to fit."""
    if len(policy := _policy(paths, writable)) <= _POLICY_CHARACTERS:
        if _host().endswith(_R2_HOST):  # it has no policies, but a token must fit in a header
            return [_signed_for_r2(paths, writable, seconds)]
        if found := ask(policy, seconds):
            secret, token = found["SecretAccessKey"], found["SessionToken"]
            return [S3Key(found["AccessKeyId"], secret, token, paths)]
    if len(paths) == 1:
        raise Refused(f"{paths[0]} is too long for a key's policy")
    halves = (paths[: len(paths) // 2], paths[len(paths) // 2 :])
    return [key for half in halves for key in _mint(ask, half, writable, seconds)]


def _policy(paths: Sequence[str], writable: bool) -> str:
    """A session policy. It can only narrow what the user's own identity may do."""
    bucket, keys = _split(paths)
    bucket_arn = arn_of(f"s3://{bucket}")
    patterns = [key + "/*" * writable for key in keys]
    actions = ["s3:GetObject", *(["s3:PutObject", "s3:DeleteObject"] if writable else [])]
    allowed: list[dict[str, Any]] = [
        {"Action": actions, "Resource": [f"{bucket_arn}/{pattern}" for pattern in patterns]},
        {
            "Action": "s3:ListBucket",
            "Resource": bucket_arn,
            "Condition": {"StringLike": {"s3:prefix": patterns}},
        },
    ]
    if _is_aws():  # for a bucket that is encrypted under a key of the user's own in KMS
        through_s3 = {"StringLike": {"kms:ViaService": "s3.*"}}
        uses = ["kms:Decrypt", "kms:GenerateDataKey"]
        allowed.append({"Action": uses, "Resource": "*", "Condition": through_s3})
    statements = [{"Effect": "Allow", **each} for each in allowed]
    return json.dumps({"Version": "2012-10-17", "Statement": statements}, separators=(",", ":"))


def _ask_sts(sts: Any, name: str, policy: str, seconds: int) -> Any:
    """STS's credentials, or None if the policy is over its second, unpublished limit."""
    from botocore.parsers import ResponseParserError

    role = os.environ.get(MACHINE_ROLE)
    if role or not _is_aws():  # without a role, MinIO and its like narrow the caller's own rights
        call, request = sts.assume_role, {"RoleSessionName": name}
        request |= {"RoleArn": role} if role else {}
        asked = min(seconds, _ROLE_SECONDS) if _is_aws() else seconds
    else:
        call, request = sts.get_federation_token, {"Name": name}
        asked = min(seconds, _FEDERATION_SECONDS)
    with translated():
        while True:
            try:
                found = call(**request, Policy=policy, DurationSeconds=asked)["Credentials"]
                break
            except (ResponseParserError, KeyError):
                raise Refused(f"{sts.meta.endpoint_url} does not answer as STS does") from None
            except sts.exceptions.PackedPolicyTooLargeException:
                return None
            except sts.exceptions.ClientError as error:
                if "DurationSeconds" not in str(error) or asked <= _HOUR:
                    raise
                asked = (asked - 1) // _HOUR * _HOUR  # a refusal does not say what the limit is
    lasts = found["Expiration"].timestamp() - time.time()
    if asked < seconds or lasts < seconds - _CLOCK_SECONDS:
        raise ShortLived(asked if lasts > asked - _CLOCK_SECONDS else round(lasts / 60) * 60)
    return found


def _sts() -> Any:
    import boto3
    from botocore.config import Config

    config = Config(
        connect_timeout=TIMEOUTS[0],
        read_timeout=TIMEOUTS[1],
        retries={"mode": "standard", "total_max_attempts": 3},
        ignore_configured_endpoint_urls=True,
        parameter_validation=False,  # it would insist on a role
    )
    endpoint = os.environ.get("AWS_ENDPOINT_URL_STS") or (None if _is_aws() else s3_endpoint())
    with translated():
        session = boto3.Session(region_name=s3_region())
        region = session.region_name or "us-east-1"
        return session.client("sts", region, endpoint_url=endpoint, config=config)


def _signed_for_r2(paths: tuple[str, ...], writable: bool, seconds: int) -> S3Key:
    """R2's temporary key is a JSON Web Token that is signed with the secret of the user's key."""
    if seconds > _R2_SECONDS:
        raise ShortLived(_R2_SECONDS)
    own, now, (bucket, keys) = own_key(), int(time.time()), _split(paths)
    prefixes, objects = ([f"{key}/" for key in keys], []) if writable else ([], keys)
    claims = {
        **{"sub": _host().partition(".")[0], "iss": own.id, "aud": _host()},
        **{"iat": now, "exp": now + seconds, "bucket": bucket},
        "scope": "object-read-write" if writable else "object-read-only",
        "paths": {"prefixPaths": prefixes, "objectPaths": objects},
    }
    parts = ({"alg": "HS256", "typ": "JWT"}, claims)
    signed = b".".join(_base64url(json.dumps(part).encode()) for part in parts)
    jwt = signed + b"." + _base64url(hmac.digest(own.secret.encode(), signed, "sha256"))
    token = base64.b64encode(b"jwt/" + jwt).decode()
    return S3Key(own.id, hashlib.sha256(jwt).hexdigest(), token, paths)


def _base64url(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _split(uris: Sequence[str]) -> tuple[str, list[str]]:
    """The bucket of some URIs, and each one's key within it."""
    parts = [uri.removeprefix("s3://").partition("/") for uri in uris]
    return parts[0][0], [key for _, _, key in parts]


def _host() -> str:
    return urlsplit(s3_endpoint() or "").hostname or ""


def _is_aws() -> bool:
    return not _host() or _host().endswith((".amazonaws.com", ".amazonaws.com.cn"))
