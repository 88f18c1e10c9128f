"""Usage: python -m tests.rehearsal.optimise, in a HOME with catalogs.

Gives SkyPilot's validation and optimizer our task for every offer, and prints what they chose.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import sky
from sky import global_user_state
from sky.clouds.cloud import CloudCapability

from runner.cloud.backends.skypilot import client
from runner.cloud.backends.skypilot.task import submission_task
from runner.cloud.pricing.offers import find_offers
from runner.cloud.providers import SKY_PROVIDERS as PROVIDERS
from runner.cloud.providers.market import ANYWHERE
from runner.cloud.spec import GpuSpec, ProviderSpec
from runner.ledger.records import Place, Submission
from tests.cloud.samples import a_launch

SHAPES = {
    "plain": (GpuSpec("cheapest"), None),
    "two cards": (GpuSpec("cheapest", count=2), None),
    "three nodes": (GpuSpec("cheapest", nodes=3), None),
    "image": (GpuSpec("cheapest"), "someone/spotswarm:1"),
}


def main() -> None:
    clouds = [provider.cloud for provider in PROVIDERS.values()]
    # What `sky check` would note, had we credentials for them all.
    global_user_state.set_allowed_clouds(clouds, "default")
    global_user_state.set_enabled_clouds(clouds, CloudCapability.COMPUTE, "default")
    for shape, (gpu, image) in SHAPES.items():
        for offer in find_offers(gpu, ProviderSpec(), "catalog").offers:
            if image and not PROVIDERS[offer.provider].images:
                continue
            print(json.dumps({"shape": shape, **chosen_for(offer, image)}))
    # The survey leaves these out, so ask SkyPilot whether it has to.
    for offer in find_offers(
        GpuSpec("rtx4090"), ProviderSpec(market="on_demand"), "catalog"
    ).offers:
        with pytest.raises(sky.exceptions.ResourcesUnavailableError):
            chosen_for(replace(offer, nodes=2, usd_per_hour=2 * offer.usd_per_hour), None)


def chosen_for(offer, image):
    launch = a_launch(store="s3://b", offers=(replace(offer, keeping="bucket"),), image=image)
    cloud = PROVIDERS[offer.provider].cloud
    with client.withholding_keys(cloud):
        with sky.Dag() as dag:
            task = sky.Task.from_yaml_config(
                submission_task(launch, Submission(1, 0, 0.0, 0.0), Path.home())
            )
        dag.validate()
        sky.Optimizer.optimize(dag, quiet=True)
    best = task.best_resources
    # What a launch checks next.
    best.cloud.check_features_are_supported(best, best.get_required_cloud_features())
    if PROVIDERS[offer.provider].api:  # our driver goes by the order, and not by SkyPilot's choice
        offer = replace(offer, accelerator="ORDERED", places=(Place("", ANYWHERE),))
    return {
        "provider": offer.provider,
        "same": [str(best.cloud).lower(), best.accelerators, best.use_spot, task.num_nodes]
        == [cloud, {offer.accelerator: offer.count}, offer.spot, offer.nodes]
        and best.region in [place.region for place in offer.places]
        and best.extract_docker_image() == image,
        "ours": offer.usd_per_hour,
        "skypilots": best.get_cost(3600) * task.num_nodes,
    }


if __name__ == "__main__":
    main()
