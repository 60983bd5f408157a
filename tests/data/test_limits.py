"""Small files that would become enormous. `benchmarks/limits.py` measures how soon they are refused."""

import pytest
from helpers import read
from oversized import FILES

from mlipflow.errors import UserError
from mlipflow.study_file import read_toml


@pytest.mark.parametrize("name", FILES)
def test_a_message_names_the_file(name, tmp_path):
    make, message = FILES[name]
    make(path := tmp_path / name)
    with pytest.raises(UserError, match=f"{name}.*({message})"):
        read_toml(path) if name.endswith(".toml") else read(path)
