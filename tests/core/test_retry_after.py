import pytest

from outrider_core.retry_after import retry_after

NOW = 1_800_000_000  # 15 January 2027, 08:00 UTC


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "0.5"}, 0.5),
        ({"retry-after": "2", "retry-after-ms": "1200"}, 1.2),
        ({"retry-after": "Fri, 15 Jan 2027 08:00:30 GMT"}, 30),
        *(({"retry-after": text}, 0) for text in ("", "soon", "-3", "nan", "Fri, 15 Jan 2027 07:00:00 GMT")),
        ({"retry-after": "Fri, 15 Jan 99999 08:00:30 GMT"}, 0),
    ],
)
def test_each_form(headers, seconds):
    assert retry_after(headers, NOW) == seconds
