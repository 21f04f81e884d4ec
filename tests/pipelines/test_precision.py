import pandas as pd

import pass_ray
from pass_ray.pipelines.precision import settle_precision
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.run_rules import open_run
from pass_ray.runtime.session import Session


def test_a_run_keeps_its_precision_until_its_network_changes(cluster, tmp_path):
    def settle(offered, slides, network="", finish=True):
        rows = pd.DataFrame({"id": list(slides), "path": list(slides), "slide": list(slides)})
        inputs = Inputs([], rows, network)
        settings = pass_ray.DataSettings()
        with open_run(str(tmp_path), "test", settings, inputs, [], bool(network), True) as run:
            precision = settle_precision(lambda _: offered, run, Session(), gpu=False)
            if finish:
                run.finish({}, {}, "")
        return precision

    assert settle("bfloat16", "a", finish=False) == "bfloat16"
    assert settle("float32", "a") == "bfloat16"
    assert settle("float32", "ab") == "bfloat16"
    assert settle("float32", "ab", network="another") == "float32"
