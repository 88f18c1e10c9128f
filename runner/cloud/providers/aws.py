"""Amazon EC2. Keys for any S3 bucket look like its own, so only the extra shows a wish to rent."""

from runner.cloud.providers.base import Provider

AWS = Provider(
    "AWS",
    "aws",
    billing_seconds=60,
    keys=("~/.aws/credentials", "~/.aws/config"),
    sign_in="run: aws configure",
    key_variable="AWS_ACCESS_KEY_ID",
    sdk="awscli",
)
