def pytest_configure(config):
    for name in "benchmark", "vcr":  # langchain-tests uses them; their plugins are left off
        config.addinivalue_line("markers", name)
