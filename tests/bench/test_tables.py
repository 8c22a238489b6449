import tables


def test_the_performance_page_matches_the_recordings():
    assert tables.page() == tables.PAGE.read_text(encoding="utf-8")
