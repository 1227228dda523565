from crosskern.tools.stub import STUB, stub


def test_the_type_stub_is_current():
    assert STUB.read_text() == stub(), "run `make stub`"
