"""Does the reference refuse configs that an engine serves? Usage: acceptance.py ENGINE CONFIGS

Of the walker's configs, each that the reference refuses is offered to the engine. For each that the engine
accepts, a lone request that decodes a token a step up to the model length has to fail there.
"""

import sys
from collections import Counter
from random import Random

from kvspec.generate.configs import draw_config
from kvspec.generate.mixes import draw_features
from kvspec.reference.engine import Reference
from kvspec.spec.features import FEATURES
from kvspec.spec.scenario import Add, Scenario
from kvspec.subjects.backends import InProcess, open_engine
from kvspec.subjects.verdict import examine


def compare(engine: str, configs: int) -> Counter[str]:
    random, reference, counts = Random(1), InProcess(Reference()), Counter[str]()
    with open_engine(engine, frozenset(FEATURES)) as target:
        for _ in range(configs):
            config = draw_config(random, draw_features(random, frozenset(FEATURES)))
            if examine(reference, Scenario(config, ())).verdict != "refused":
                counts["the reference accepts"] += 1
                continue
            request = Add("r1", (("text1", 1),), config.max_model_len, drafting=((config.drafts, 0),))
            result = examine(target.backend, Scenario(config, (request,)))
            counts[f"the reference refuses; on the engine: {result.verdict}"] += 1
            if result.verdict not in ("refused", "unsupported"):
                print(result.verdict, config)
    return counts


if __name__ == "__main__":
    for outcome, count in compare(sys.argv[1], int(sys.argv[2])).most_common():
        print(f"{count:>7}  {outcome}")
