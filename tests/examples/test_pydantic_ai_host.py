import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "pydantic_ai_host.py"


@pytest.mark.heavy
def test_it_refunds_once_however_often_it_is_run(tmp_path):
    first, second = (
        subprocess.check_output([sys.executable, EXAMPLE], cwd=tmp_path, text=True) for _ in range(2)
    )
    assert (first, second) == ("Refunding customer 42.\n" + second, "Your refund is on its way.\n")
