from tests.windows import proactor  # noqa: F401
