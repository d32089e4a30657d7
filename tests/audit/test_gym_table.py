from experiments.audit_gym import PAGE, RESULTS, read_results, specs, table


def test_the_published_table_has_every_family_that_we_use():
    results = read_results(RESULTS)
    assert sorted(result["task"] for result in results) == specs()
    assert table(results) in PAGE.read_text("utf-8")
