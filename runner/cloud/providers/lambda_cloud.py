"""Lambda Cloud."""

from runner.cloud.providers.base import Provider

LAMBDA = Provider(
    "Lambda",
    "lambda",
    billing_seconds=60,
    keys=("~/.lambda_cloud/lambda_keys",),
    sign_in='put the line "api_key = YOUR_KEY" in ~/.lambda_cloud/lambda_keys',
    spot=False,
)
