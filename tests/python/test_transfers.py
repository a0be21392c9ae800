"""Files and folders."""

import pytest

import verbcast
from helpers import PATIENCE, in_thread, noise
from testbed import wait_until


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source/deep").mkdir(parents=True)
    (tmp_path / "source/deep/large").write_bytes(noise(3_000_000))
    (tmp_path / "source/small").write_text("text")
    return tmp_path / "source"


def test_a_folder_reaches_every_receiver_and_callbacks_tell_of_it(source, tmp_path, keep):
    sender = keep(verbcast.FileSender(source, "any", receivers=2, label="run 7"))
    (tmp_path / "a").mkdir()
    (tmp_path / "a/extra").touch()
    receiving = [in_thread(keep(verbcast.FileReceiver(
        tmp_path / name, sender.group, name=name, label="run 7", delete_extra=True)).run, PATIENCE)
        for name in "ab"]
    events, progress = [], []
    members = sender.run(PATIENCE, on_progress=progress.append,
                         on_event=lambda event: events.append((event.kind, len(sender.members()))))

    assert sorted((each.name, each.state, each.changes) for each in members) == [
        (name, "confirmed", each.result(PATIENCE)) for name, each in zip("ab", receiving)]
    assert [each.result().deleted for each in receiving] == [1, 0]
    assert events.count(("confirmed", 2)) == 2 and ("started", 2) in events
    assert progress[0].done == 0 and sender.progress().done == 3_000_004
    for name in "ab":
        assert (tmp_path / name / "deep/large").read_bytes() == noise(3_000_000)
    with pytest.raises(verbcast.Error, match="only once"):
        sender.run()


def test_a_dry_run_tells_and_changes_nothing(source, tmp_path, keep):
    sender = keep(verbcast.FileSender(source, "any"))
    sending, events = in_thread(sender.run, PATIENCE), []
    keep(verbcast.FileReceiver(tmp_path / "copy", sender.group, dry_run=True)).run(
        PATIENCE, on_event=events.append)
    sending.result(PATIENCE)
    assert ("creates", "deep/large") in [(each.kind, each.text) for each in events]
    assert not (tmp_path / "copy").exists()


def test_an_exception_in_a_callback_stops_the_transfer_at_both_ends(source, tmp_path, keep):
    sender = keep(verbcast.FileSender(source, "any", max_rate=1e6))
    sending = in_thread(sender.run, PATIENCE)
    with pytest.raises(ZeroDivisionError):
        with verbcast.FileReceiver(tmp_path / "copy", sender.group) as receiver:
            receiver.run(PATIENCE, on_progress=lambda progress: progress.round and 1 / 0)
    assert [each.state for each in sending.result(PATIENCE)] == ["failed"]


def test_another_thread_can_watch_a_transfer_and_give_a_receiver_up(source, tmp_path, keep):
    sender = keep(verbcast.FileSender(source, "any", max_rate=1e6))
    sending = in_thread(sender.run, PATIENCE)
    receiver = keep(verbcast.FileReceiver(tmp_path / "copy", sender.group, name="slow"))
    receiving = in_thread(receiver.run, PATIENCE)
    wait_until(lambda: sender.progress().round > 0, "the start")
    sender.give_up("slow", "its job was cancelled")
    assert [each[2:4] for each in sending.result(PATIENCE)] == [("failed", "its job was cancelled")]
    assert isinstance(receiving.exception(PATIENCE), verbcast.Error) and receiver.closed


def test_a_callback_may_close_its_own_transfer(source):
    sender = verbcast.FileSender(source, "any")
    with pytest.raises(verbcast.Error, match="the sender is closed"):
        sender.run(PATIENCE, on_progress=lambda _: sender.close())


def test_a_transfer_that_nobody_joins_times_out_with_a_diagnosis(source, keep):
    with pytest.raises(TimeoutError, match="did not end within 0.05 s: .*heard"):
        keep(verbcast.FileSender(source, "any")).run(0.05)
