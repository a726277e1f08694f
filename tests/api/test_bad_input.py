"""No input gets a 5xx.

FUZZ_ROUNDS makes the Schemathesis run longer and repeats it on PostgreSQL. FUZZ_SEED picks other cases.
"""

import os
from collections import Counter
from random import Random

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from prometheus_client.parser import text_string_to_metric_families
from schemathesis import GenerationMode

from tests.api.odd_calls import OddCalls
from tests.servers import Server

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))
SEED = int(os.environ.get("FUZZ_SEED", "1"))
# For each operation in each round. Deep cases are far cheaper to make than generated ones.
GENERATED = {GenerationMode.POSITIVE: 12, GenerationMode.NEGATIVE: 6}
DEEP, DEEP_WITH_STATE = 40, 150
MIN_SUCCESSES = 5  # in a round; the rarest, forgetting a route that exists, has about 12


def generate(operation, mode, random):
    cases = []

    @seed(random.getrandbits(64))
    @settings(max_examples=GENERATED[mode], phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(operation.as_strategy(mode))
    def collect(case):
        cases.append(case)

    collect()
    return cases


def one_round(operations, odd, random):
    """Shuffled, so that each operation meets the state that the others leave."""
    cases = []
    for operation in operations:
        modes = GENERATED if operation.body else [GenerationMode.POSITIVE]
        generated = [odd.confine(case) for mode in modes for case in generate(operation, mode, random)]
        has_state = operation.path.endswith(("/count", "/usage", "/error", "/context"))
        cases += generated
        cases += (odd.deepen(random.choice(generated)) for _ in range(DEEP_WITH_STATE if has_state else DEEP))
    random.shuffle(cases)
    return cases


@pytest.mark.soak
@pytest.mark.parametrize("any_database", ["sqlite"] if ROUNDS == 1 else ["sqlite", "postgres"], indirect=True)
def test_schemathesis_finds_no_server_error(any_database, tmp_path):
    random, sent, succeeded, faults = Random(SEED), Counter(), Counter(), []
    odd = OddCalls(random, tmp_path)
    with Server(any_database) as server, requests.Session() as session:
        session.trust_env = False
        schema = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
        operations = [each.ok() for each in schema.get_all_operations()]
        for _ in range(ROUNDS):
            for case in one_round(operations, odd, random):
                status = case.call(session=session, timeout=60).status_code
                sent[case.operation.label] += 1
                succeeded[case.operation.label] += status < 300
                if status >= 500:
                    faults.append(case)
                    (tmp_path / f"fault-{len(faults)}.txt").write_text(f"{case.operation.label}\n{case!a}")

        for label, number in sent.items():
            print(f"{label}: {number} cases, {succeeded[label] / number:.0%} 2xx")
        assert len(faults) == 0, f"the cases are in {tmp_path}\n{server.log}"
        metrics = {each.name: each.samples for each in text_string_to_metric_families(server.http.get("/metrics").text)}

    answered = Counter()
    for sample in metrics["tokensvc_request_seconds"]:
        if sample.name.endswith("_count"):
            answered[sample.labels["path"], sample.labels["status"]] = sample.value
    for operation in operations:
        path, status = operation.path.removesuffix(":countTokens"), min(operation.definition.raw["responses"])
        # The metrics do not tell GET from PUT.
        assert min(answered[path, status], succeeded[operation.label]) >= MIN_SUCCESSES * ROUNDS, operation.label
    assert metrics["tokensvc_samples"][0].value >= MIN_SUCCESSES
    assert metrics["tokensvc_refusals"][0].value >= MIN_SUCCESSES

    # Whatever was stored must load again.
    with Server(any_database) as server:
        for route in server.http.get("/calibrations").json()["calibrations"]:
            server.post("/count", model=route["model"], gateway=route["gateway"], input="hi")
