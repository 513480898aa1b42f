"""langchain-tests' suite for a deepagents sandbox, in the `langchain` environment."""

import pytest
from deepagents.backends import LocalShellBackend
from langchain_tests.integration_tests import SandboxIntegrationTests

from reachbox.integrations.deepagents import ReachboxSandbox

RELATIVE = "the suite wants relative paths from glob, and deepagents gives absolute ones"
DISAGREEMENTS = {
    "test_glob": RELATIVE,
    "test_glob_basic_pattern": RELATIVE,
    "test_glob_hidden_files_explicitly": RELATIVE,
    "test_glob_with_character_class": RELATIVE,
    "test_glob_with_question_mark": RELATIVE,
    "test_glob_with_directories": "the suite wants folders from glob, and deepagents gives only files",
    "test_write_existing_file_fails": "the suite wants write to refuse a file that exists, and deepagents replaces it",
}


class TestReachboxSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, native):
        with ReachboxSandbox(native) as sandbox:
            yield sandbox

    @pytest.fixture(autouse=True)
    def _disagreement(self, request):
        if reason := DISAGREEMENTS.get(request.node.name):
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))


@pytest.mark.parametrize("name", DISAGREEMENTS)
def test_the_frameworks_own_backend_fails_it_too(name, tmp_path):
    own = LocalShellBackend(tmp_path, virtual_mode=False, inherit_env=True)
    with pytest.raises(AssertionError):
        getattr(TestReachboxSandbox(), name)(own, str(tmp_path))
