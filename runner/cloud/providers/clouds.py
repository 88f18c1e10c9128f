"""The clouds at which SkyPilot's own drivers rent, at the prices in its catalog."""

import csv
from collections.abc import Callable
from pathlib import Path

from runner.cloud.providers.base import Provider, Row

# Every AWS account has these. Any other region has to be enabled.
AWS_DEFAULT_REGIONS = (
    *("us-east-1", "us-east-2", "us-west-1", "us-west-2", "ca-central-1", "sa-east-1"),
    *("eu-west-1", "eu-west-2", "eu-west-3", "eu-central-1", "eu-north-1", "ap-south-1"),
    *("ap-northeast-1", "ap-northeast-2", "ap-northeast-3", "ap-southeast-1", "ap-southeast-2"),
)
_GCP_L4 = {1: "g2-standard-8", 2: "g2-standard-24", 4: "g2-standard-48", 8: "g2-standard-96"}
_GCP_HOSTS = {"A100": "a2-highgpu-{}g", "A100-80GB": "a2-ultragpu-{}g", "H100": "a3-highgpu-{}g"}


def _enabled_at_aws(catalog: Path) -> Callable[[Row], bool]:
    """A filter for the regions that the account has. Any other makes SkyPilot refuse a task."""
    mappings = catalog.parent.glob("az_mappings-*.csv")  # SkyPilot's list of an account's zones
    newest = max(mappings, key=lambda file: file.stat().st_mtime, default=None)
    if newest is None:
        return lambda row: row["Region"] in AWS_DEFAULT_REGIONS
    zones = {row["AvailabilityZone"] for row in csv.DictReader(newest.read_text().splitlines())}
    return lambda row: row["AvailabilityZone"] in zones


def _host_at_gcp(accelerator: str, count: int) -> str:
    """The instance type that carries these cards. GCP prices the two separately."""
    if accelerator == "L4":
        return _GCP_L4.get(count, "")
    general = f"n1-standard-{8 if count <= 2 else 8 * count}"
    return _GCP_HOSTS.get(accelerator, general).format(count)


AWS = Provider(
    "AWS",
    "aws",
    billing_seconds=60,
    keys=("~/.aws/credentials", "~/.aws/config"),
    sign_in="run: aws configure",
    key_variable="AWS_ACCESS_KEY_ID",
    sdk="awscli",  # keys for any S3 bucket look like AWS's, so only this shows a wish to rent
    # SkyPilot's disk has paid IOPS and throughput, and a public address is billed too. That is
    # $0.021 in us-east-1, and up to a third more elsewhere.
    overhead_usd_per_hour=0.028,
    quotas=(
        "A new AWS account has no quota for GPUs. In the console's Service Quotas, under EC2 and "
        "for each region, ask for vCPUs of G and VT (or P) instances, for spot and on demand apart."
    ),
    usable=_enabled_at_aws,
)
GCP = Provider(
    "GCP",
    "gcp",
    billing_seconds=60,
    keys=("~/.config/gcloud/application_default_credentials.json",),
    sign_in="run: gcloud init && gcloud auth application-default login",
    sdk="googleapiclient",
    price_filter=False,  # it leaves the host out
    host_of=_host_at_gcp,
)
AZURE = Provider(
    "Azure", "azure", 60, keys=("~/.azure/azureProfile.json",), sign_in="run: az login", sdk="knack"
)
LAMBDA = Provider(
    "Lambda",
    "lambda",
    billing_seconds=60,
    keys=("~/.lambda_cloud/lambda_keys",),
    sign_in='put the line "api_key = YOUR_KEY" in ~/.lambda_cloud/lambda_keys',
    spot=False,
)
PAPERSPACE = Provider(
    "Paperspace",
    "paperspace",
    billing_seconds=3600,
    keys=("~/.paperspace/config.json",),
    sign_in='put {"apiKey": "YOUR_KEY"} in ~/.paperspace/config.json',
    spot=False,
    disk_gb=100,
)
DIGITALOCEAN = Provider(
    "DigitalOcean",
    "do",
    billing_seconds=60,
    keys=("~/.config/doctl/config.yaml", "~/Library/Application Support/doctl/config.yaml"),
    sign_in="run: doctl auth init",
    sdk="pydo",
    spot=False,
    several_nodes=False,  # SkyPilot joins them by their public addresses, and Ray does not encrypt
)
SHADEFORM = Provider(  # it resells the machines of Hyperstack and other clouds
    "Shadeform",
    "shadeform",
    billing_seconds=3600,
    keys=("~/.shadeform/api_key",),
    sign_in="put your API key in ~/.shadeform/api_key",
    plain_refusal="SkyPilot's own driver for Shadeform fails whenever it is asked for a status.",
    spot=False,
    several_nodes=False,
    images=False,
    price_filter=False,  # it matches instances by name, whatever their region's price
)
NEBIUS = Provider(
    "Nebius",
    "nebius",
    billing_seconds=60,
    keys=("~/.nebius/credentials.json",),  # not a personal token, which a machine could outlive
    sign_in=(
        "put a service account's key in ~/.nebius/credentials.json, and your tenant's id in "
        "~/.nebius/NEBIUS_TENANT_ID.txt"
    ),
    sdk="nebius",
)
CLOUDS = (AWS, GCP, AZURE, LAMBDA, PAPERSPACE, DIGITALOCEAN, SHADEFORM, NEBIUS)
