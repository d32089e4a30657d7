from harness_jax.harness.trial import Trial, recall, strict_score


def test_the_strict_score_counts_only_full_marks():
    trials = [Trial("q", "a", "a", score, "ok") for score in (1.0, 0.99, 0.0, 1.0, None)]
    assert (strict_score(trials), strict_score(trials[4:])) == (0.5, None)


def test_recall_weighs_each_question_alike_and_leaves_out_those_without_documents():
    splits = [("a", "bcd"), ("ab", ""), ("", "")]
    trials = [Trial("q", "a", "a", 0.0, "ok", found=(*f,), missed=(*m,)) for f, m in splits]
    assert (recall(trials), recall(trials[2:])) == (0.625, None)
