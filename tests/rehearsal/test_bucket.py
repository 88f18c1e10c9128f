"""What the product relies on a bucket to refuse."""

from dataclasses import replace

import pytest
from botocore.exceptions import ClientError

from tests.rehearsal.cloud import Cloud


def test_a_wrong_secret_is_refused(cloud: Cloud) -> None:
    stranger = replace(cloud.bucket, secret_key="wrong").client()
    with pytest.raises(ClientError, match="SignatureDoesNotMatch"):
        stranger.list_objects_v2(Bucket=cloud.bucket.name)


def test_only_the_first_conditional_put_wins(cloud: Cloud, request: pytest.FixtureRequest) -> None:
    s3 = cloud.bucket.client()
    claim = {"Bucket": cloud.bucket.name, "Key": "claim"}
    request.addfinalizer(lambda: s3.delete_object(**claim))

    s3.put_object(**claim, Body=b"first", IfNoneMatch="*")
    with pytest.raises(ClientError, match="PreconditionFailed"):
        s3.put_object(**claim, Body=b"second", IfNoneMatch="*")
    assert s3.get_object(**claim)["Body"].read() == b"first"
