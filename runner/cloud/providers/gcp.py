"""Google Compute Engine, which prices a card and its host separately."""

from runner.cloud.providers.base import Provider

_L4_HOSTS = {1: "g2-standard-8", 2: "g2-standard-24", 4: "g2-standard-48", 8: "g2-standard-96"}
_HOSTS = {"A100": "a2-highgpu-{}g", "A100-80GB": "a2-ultragpu-{}g", "H100": "a3-highgpu-{}g"}


def _host_of(accelerator: str, count: int) -> str:
    if accelerator == "L4":
        return _L4_HOSTS.get(count, "")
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
