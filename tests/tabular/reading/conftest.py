import itertools

import pytest

from chainrule.errors import ChainruleError
from chainrule.tabular.reading import ReadOptions, read_table


@pytest.fixture
def read(tmp_path):
    """read(text or bytes, **options) gives the Table."""
    numbers = itertools.count()

    def read(content, known=(), **options):
        source = tmp_path / "upload"
        source.write_bytes(content.encode() if isinstance(content, str) else content)
        destination = tmp_path / f"{next(numbers)}.arrow"
        return read_table(source, destination, ReadOptions.parse(options), known)

    return read


@pytest.fixture
def refusal(read):
    """The error that a file is refused with."""

    def refusal(content, known=(), **options):
        with pytest.raises(ChainruleError) as caught:
            read(content, known, **options)
        assert 400 <= caught.value.status < 500
        return caught.value

    return refusal
