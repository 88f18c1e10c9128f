"""Amazon SageMaker's training jobs: its instances, their prices and its image."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from runner.cloud.providers.base import Provider
from runner.cloud.providers.clouds import AWS, AWS_DEFAULT_REGIONS
from runner.errors import InputError, OutageError

# The smallest instance with so many of a card, by SkyPilot's name for the card.
INSTANCES = {
    "T4": {1: "ml.g4dn.xlarge", 4: "ml.g4dn.12xlarge"},
    "A10G": {1: "ml.g5.xlarge", 4: "ml.g5.12xlarge", 8: "ml.g5.48xlarge"},
    "L4": {1: "ml.g6.xlarge", 4: "ml.g6.12xlarge", 8: "ml.g6.48xlarge"},
    "L40S": {1: "ml.g6e.xlarge", 4: "ml.g6e.12xlarge", 8: "ml.g6e.48xlarge"},
    "V100": {1: "ml.p3.2xlarge"},
    "A100": {8: "ml.p4d.24xlarge"},
    "H100": {1: "ml.p5.4xlarge", 8: "ml.p5.48xlarge"},
}
_IMAGE = "pytorch-training:2.8.0-gpu-py312-cu129-ubuntu22.04-sagemaker"
_PRICING_REGION = "us-east-1"


@contextmanager
def aws(service: str, region: str) -> Iterator[Any]:
    """A boto3 client whose failures are outages.

    AWS_ENDPOINT_URL is the bucket's, so only a variable that names the service redirects it.
    """
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    config = Config(connect_timeout=10, read_timeout=30, ignore_configured_endpoint_urls=True)
    endpoint = os.environ.get(f"AWS_ENDPOINT_URL_{service.upper()}")
    try:
        yield boto3.client(service, region, endpoint_url=endpoint, config=config)
    except (BotoCoreError, ClientError) as error:
        raise OutageError(f"AWS's {service} API: {error}") from None


def default_region() -> str:
    import boto3

    if region := os.environ.get("AWS_REGION") or boto3.Session().region_name:
        return str(region)
    raise InputError("SageMaker needs a region. Add one, as in provider.region=us-east-1.")


def price_of(instance: str, region: str) -> float | None:
    """The on-demand price of an hour of training. None where the region lacks the instance."""
    wanted = {"instanceName": instance, "component": "Training", "regionCode": region}
    filters = [{"Type": "TERM_MATCH", "Field": name, "Value": v} for name, v in wanted.items()]
    with aws("pricing", _PRICING_REGION) as pricing:
        products = pricing.get_products(ServiceCode="AmazonSageMaker", Filters=filters)["PriceList"]
    terms = (t for product in products for t in json.loads(product)["terms"]["OnDemand"].values())
    rates = (rate for term in terms for rate in term["priceDimensions"].values())
    return max((float(rate["pricePerUnit"]["USD"]) for rate in rates), default=None)


def image_in(region: str) -> str:
    """AWS's own image for torch. We use only its Python and its NVIDIA settings."""
    if region not in AWS_DEFAULT_REGIONS or region == "ap-northeast-3":
        raise InputError(f"In {region}, AWS keeps its images elsewhere. Name one with image=.")
    return f"763104351884.dkr.ecr.{region}.amazonaws.com/{_IMAGE}"


SAGEMAKER = Provider(
    "SageMaker",
    "",
    billing_seconds=1,
    keys=AWS.keys,
    sign_in=AWS.sign_in,
    key_variable=AWS.key_variable,
    backend="sagemaker",
    recovers=True,
    quotas=(
        "A new AWS account has no quota for GPUs. In the console's Service Quotas, under "
        "SageMaker, ask for the instance type's training jobs and its spot training jobs."
    ),
    several_nodes=False,
)
