import pytest
from etils import epath

from harness_jax.errors import InputError
from harness_jax.hosts import Hosts
from harness_jax.runs.journal import Journal


@pytest.fixture
def series(tmp_path):
    return tmp_path / "host0"


@pytest.fixture
def journal(tmp_path):
    journal = Journal(epath.Path(tmp_path))
    for step in range(12):
        journal.append("update" if step % 2 else "group", step=step)
    return journal


def test_records_come_back_by_kind_and_in_order_across_a_resume(journal, series, tmp_path):
    before = {file: file.read_bytes() for file in series.iterdir()}
    Journal(epath.Path(tmp_path)).append("update", step=12, kind="é\ud800", reward=None)
    *earlier, last = journal.read("update")
    assert earlier == [{"step": step} for step in (1, 3, 5, 7, 9, 11)]
    assert last == {"step": 12, "kind": "é\ud800", "reward": None}
    assert {file: file.read_bytes() for file in before} == before


def test_nan_is_refused_and_leaves_no_gap(journal):
    with pytest.raises(ValueError, match="JSON"):
        journal.append("loss", value=float("nan"))
    journal.append("loss", value=1.0)
    assert list(journal.read("loss")) == [{"value": 1.0}]


@pytest.mark.parametrize("damage", [b"", b'{"step": ', b"\xff\x00", b"3"])
def test_a_damaged_segment_is_named_when_reading_reaches_it(journal, series, damage):
    (series / "00000003-update.json").write_bytes(damage)
    records = journal.read("update")
    assert next(records) == {"step": 1}
    with pytest.raises(InputError, match=r"00000003-update\.json is damaged"):
        next(records)


def test_a_lost_segment_is_noticed(journal, series):
    (series / "00000003-update.json").unlink()
    with pytest.raises(InputError, match="00000003 is gone"):
        list(journal.read("update"))


def test_two_writers_are_noticed(journal, tmp_path):
    Journal(epath.Path(tmp_path)).append("group")
    journal.append("update")
    with pytest.raises(InputError, match="Two commands wrote journal segment 00000012"):
        list(journal.read("update"))


def test_a_segment_that_one_listing_skips_is_not_taken_for_lost(journal, series, monkeypatch):
    names = sorted(path.name for path in series.iterdir())
    listings = iter([["host0"], names[:3] + names[4:6], names[:7] + names[8:]])
    monkeypatch.setattr("harness_jax.runs.journal.names_in", lambda _: next(listings))
    assert [record["step"] for record in journal.read("update")] == [1, 3, 5]


def test_any_host_reads_every_series_and_only_host_0_writes_what_all_have(tmp_path):
    for rank in range(3):
        journal = Journal(epath.Path(tmp_path), Hosts(rank, 3))
        journal.append("group", by=rank)
        journal.append_once("update", by=rank)
    alone = Journal(epath.Path(tmp_path))
    assert [record["by"] for record in alone.read("group")] == [0, 1, 2]
    assert list(alone.read("update")) == [{"by": 0}] and len(alone) == 4


def test_a_second_writer_of_the_same_record_is_stopped_where_there_are_no_locks(journal, tmp_path):
    Journal(epath.Path(tmp_path)).append("update", step="theirs")
    with pytest.raises(InputError, match="Another command is using"):
        journal.append("update", step="ours")
    assert list(journal.read("update"))[-1] == {"step": "theirs"}


def test_a_reader_passes_over_a_torn_last_segment_and_leaves_it(journal, series):
    (last := series / "00000011-update.json").write_text('{"st')
    assert [record["step"] for record in journal.read("update")] == [1, 3, 5, 7, 9]
    assert last.read_text() == '{"st'


def test_a_withdrawn_record_is_no_longer_read_and_its_file_stays(tmp_path):
    journal = Journal(epath.Path(tmp_path))
    for step in range(3):
        journal.append("round", step=step)
    journal.withdraw([entry.name for entry in journal.entries("round") if entry.fields["step"]])
    assert list(journal.read("round")) == [{"step": 0}]
    assert len(list(tmp_path.glob("host0/*-round.json"))) == 3
