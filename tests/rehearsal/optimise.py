"""Usage: python -m tests.rehearsal.optimise, in a HOME with catalogs.

Gives SkyPilot's validation and optimizer our task for every offer, and prints what they chose.
"""

import json
from dataclasses import replace
from pathlib import Path

import sky
from sky import global_user_state
from sky.clouds.cloud import CloudCapability

from runner.cloud.market import survey
from runner.cloud.providers import PROVIDERS
from runner.cloud.spec import GpuSpec, ProviderSpec
from runner.cloud.task import leg_task
from runner.ledger.records import Leg
from tests.cloud.samples import a_launch


def main() -> None:
    clouds = [provider.cloud for provider in PROVIDERS.values()]
    # What `sky check` would note, had we credentials for them all.
    global_user_state.set_allowed_clouds(clouds, "default")
    global_user_state.set_enabled_clouds(clouds, CloudCapability.COMPUTE, "default")
    for offer in survey(GpuSpec("cheapest"), ProviderSpec(), "catalog").offers:
        launch = a_launch(store="s3://bucket", offers=(replace(offer, keeping="bucket"),))
        with sky.Dag() as dag:
            task = sky.Task.from_yaml_config(leg_task(launch, Leg(1, 0, 0.0, 0.0), Path.home()))
        dag.validate()
        sky.Optimizer.optimize(dag, quiet=True)
        best = task.best_resources
        chosen = {
            "provider": offer.provider,
            "same": [str(best.cloud).lower(), best.accelerators, best.use_spot]
            == [PROVIDERS[offer.provider].cloud, {offer.accelerator: 1}, offer.spot]
            and best.region in [place.region for place in offer.places],
            "ours": offer.usd_per_hour,
            "skypilots": best.get_cost(3600),
        }
        print(json.dumps(chosen))


if __name__ == "__main__":
    main()
