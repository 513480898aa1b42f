import pytest

on_native = pytest.mark.parametrize("backend", ["native"], indirect=True)  # for what no backend has a part in
