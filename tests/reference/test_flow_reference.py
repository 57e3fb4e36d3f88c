"""Real data through the whole flow, against the SEMs that R gives."""

from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose
from scoreband.flows import run_study


@pytest.mark.usefixtures("prefect_server")
@pytest.mark.parametrize(
    ("case", "model"), [("read", "1pl"), ("read", "2pl"), ("timss_subtests", "2pl")]
)
def test_the_nine_sems_after_our_own_calibration(reference, tmp_path, case, model):
    folder = (reference / case).as_posix()
    (tmp_path / "study.toml").write_text(
        f'responses.file = "{folder}/responses.csv"\nitems.file = "{folder}/items.csv"\n'
        f'model.type = "{model}"\nscoring.theta = "ml"\n'
    )
    run = Path(run_study(tmp_path / "study.toml")["run_dir"])
    expected = pl.read_csv(reference / case / f"expected_sems_{model}.csv")
    thetas = pl.read_csv(run / "scores.csv").select("person_id", theta_ml="theta", se_ml="se_theta")
    ours = expected.select("person_id").join(
        thetas.join(pl.read_csv(run / "sems.csv"), on="person_id"),
        on="person_id",
        maintain_order="left",
    )
    for column in expected.columns[1:]:
        assert_allclose(ours[column], expected[column], atol=0.01, rtol=0, err_msg=column)
