import pytest

from tests.models.support import TEMPLATES, family_of


@pytest.fixture(scope="session")
def families(parts):
    return lambda template: family_of(parts, template)


@pytest.fixture(scope="session", params=TEMPLATES)
def family(request, families):
    return families(request.param)
