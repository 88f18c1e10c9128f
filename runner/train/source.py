"""What stands for a model's code in a run's id. Imports nothing heavy."""

import hashlib
import re

from runner.train.spec import ModelSpec

# The version of each file in models/. When an edit changes what a file computes, give it and the
# files that import it a new version: "2", then "3". A first version is the checksum that the ids
# of stored runs contain. They are declared here because importing a model imports torch.
VERSIONS = {
    "mamba2": "2d0ba46af5942a478f53816bcef663c59dd23fe7df88e3d420877eb90c3027a7",
    "mamba2_large": "a4175f0970dc09ef1d47694caff43adda336c61edb678fc990875919b65c8e13",
    "tft": "0053f4efb36ad5b1a270d84f6b14fcd85f8892cf6fa4e8a436c572006c140e0a",
    "dqn": "22adbc5c9ba85dcf1b94762802399b9999b8dcd034e42c558273ba4b1ed1f85b",
    "ppo": "b6d477881a417e45ed4d64719c71d83fe1cf3349c89107d0cfb543feeaa5d0dc",
    "adam": "59124505abf9bf141c1ac58cda126c5b7104520dc9881c7be5c268fc5256ac70",
    "base": "b3bba334339e44c046171565d959177b93f9ea7ce6494d06d3891e53e21dcb4d",
    "fused": "571d6cf6a64dacea6d7d1057736efdb34199ef95ad33f0cfa64120dc2751fc0b",
    "gating": "34bd16a5ef194f7e36aab9b81f87c7e2bb640071e127cbdf3fa105754fa997d2",
    "perceptron": "8803353ca6576a9bd30aad13e9ee5745d2320d0b3bf93957fb6d5d33d53a80c1",
    "registry": "41a9fcbc564946341a08dd9a224056052a261d44aee0cd0597e466163e5218fb",
    "ssd": "9823f0b4257b905e5b0aafa85f03f877ae824079fcc7353f52268da88d0e1cd5",
}
_ALWAYS_USED = ("adam", "base")  # by a user's network, whatever it imports
_IMPORT = re.compile(r"^\s*(?:from|import) runner\.models\b([^(\n]*(?:\([^)]*)?)", re.MULTILINE)


def source_digest(model: ModelSpec) -> str:
    """A built-in model's version, or a hash of a user's files and the versions that they import."""
    if model.code is None:
        return VERSIONS.get(model.name, _sha256(""))  # a program's files are hashed elsewhere
    sources = [model.code, *(model.modules[path] for path in sorted(model.modules))]
    imported = re.findall(r"\w+", " ".join(_IMPORT.findall("\n".join(sources))))
    versions = [VERSIONS[name] for name in sorted(VERSIONS.keys() & {*_ALWAYS_USED, *imported})]
    return _sha256("\0".join(sources + versions))


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
