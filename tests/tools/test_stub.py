from crosskern.tools.stub import stubs


def test_the_type_stubs_are_current():
    for path, text in stubs().items():
        assert path.read_text() == text, "run `make stub`"
