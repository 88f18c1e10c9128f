"""Google Compute Engine, which prices a card and its host separately."""

from runner.cloud.providers.base import Provider

_HOSTS = {"A100": "a2-highgpu-{}g", "A100-80GB": "a2-ultragpu-{}g", "H100": "a3-highgpu-{}g"}


def _host_of(accelerator: str, count: int) -> str:
    general = f"n1-standard-{8 if count <= 2 else 8 * count}"
    return _HOSTS.get(accelerator, general).format(count)


GCP = Provider(
    "GCP",
    "gcp",
    billing_seconds=60,
    keys=("~/.config/gcloud/application_default_credentials.json",),
    sign_in="run: gcloud init && gcloud auth application-default login",
    sdk="googleapiclient",
    price_filter=False,  # it leaves the host out
    host_of=_host_of,
)
