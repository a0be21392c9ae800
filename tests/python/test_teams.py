"""Teams, with a thread for each rank."""

import select
import threading

import numpy
import pytest

import verbcast
from helpers import PATIENCE, exchanges, form_teams, in_thread, is_lent, noise, together


def test_blocking_collectives_work_on_any_buffers(teams):
    data = noise(1_000_000)

    def work(team):
        with team:
            copy = data if team.rank == 1 else numpy.zeros(len(data) // 8)
            team.broadcast(copy, root=1, timeout=PATIENCE)
            squares = numpy.full(team.size, team.rank ** 2)
            team.allgather(squares[team.rank:team.rank + 1], squares, timeout=PATIENCE)
            uneven = bytearray(3)
            team.allgather(b"%d" % team.rank * team.rank, uneven, [0, 1, 2], timeout=PATIENCE)
            team.barrier(timeout=PATIENCE)
            assert team.degraded_at() is None and team.counters().received.messages > 0
            return bytes(copy) == data, list(squares), uneven

    assert together(work, teams) == [(True, [0, 1, 4], b"122")] * 3


def test_one_thread_can_start_every_rank_and_wait_later(teams):
    buffers = [bytearray(noise(100_000, team.rank)) for team in teams]
    late, *early = teams
    assert [team.start_broadcast(buffers[team.rank]) for team in early] == [1, 1]
    assert not early[0].test(1)
    with pytest.raises(TimeoutError, match="collective 1 did not complete .*rank 0"):
        early[0].wait(1, timeout=0.02)
    assert is_lent(buffers[1])

    late.start_broadcast(buffers[0])
    assert [team.start_barrier() for team in teams] == [2, 2, 2]
    while not early[0].test(2):
        assert select.select([early[0]], [], [], PATIENCE)[0]
    for team in teams:
        team.wait(2, PATIENCE)
    assert buffers == [noise(100_000)] * 3 and not any(map(is_lent, buffers))


def test_closing_gives_back_the_buffers_of_an_unfinished_collective(teams):
    mine, everyones = bytearray(8), bytearray(24)
    teams[1].start_allgather(mine, everyones)
    assert is_lent(mine) and is_lent(everyones)
    teams[1].close()
    assert not is_lent(mine) and not is_lent(everyones)


def test_a_rank_that_has_gone_is_an_error_once(teams):
    teams[2].close()
    with teams[0] as team, pytest.raises(verbcast.Error, match="rank 2"):
        team.broadcast(bytearray(8), root=2, timeout=PATIENCE)


def test_a_root_learns_of_a_disagreement_by_the_end_of_its_block(teams):
    teams[1].start_broadcast(bytearray(9))
    with pytest.raises(verbcast.Error, match="rank"), teams[0] as root:
        root.broadcast(bytes(8))
        root.start_barrier()


def test_a_bad_collective_starts_nothing(teams):
    team, place = teams[1], bytearray(8)
    for start, cause in ((lambda: team.start_broadcast(place, 3), "root"),
                         (lambda: team.start_broadcast(b"constant", 0), "read-only"),
                         (lambda: team.start_allgather(b"123", place), "8"),
                         (lambda: team.start_allgather(b"12", place, [6, 2]), "size"),
                         (lambda: team.wait(1), "no collective has the ticket 1")):
        with pytest.raises(verbcast.InvalidArgument, match=cause):
            start()
    assert not is_lent(place) and team.start_barrier() == 1


def test_the_exchange_runs_on_the_callers_thread_and_never_sees_the_key(keep):
    key, calls = verbcast.Key.generate(), []
    keep(verbcast.Team(0, 1, lambda mine: calls.append((threading.get_ident(), mine)) or [mine],
                       key=key))
    assert {thread for thread, _ in calls} == {threading.get_ident()}
    assert not any(bytes(key) in mine for _, mine in calls)


@pytest.mark.parametrize("exchange, failure, text", [
    (lambda mine: 1 / 0, ZeroDivisionError, "division"),
    (lambda mine: [mine], verbcast.InvalidArgument, "1 items for a team of 2"),
    (lambda mine: [mine, mine[1:]], verbcast.InvalidArgument, "an item of 319 bytes"),
    (lambda mine: [mine, "text"], TypeError, "not str"),
    (lambda mine: None, TypeError, "not iterable"),
    (None, TypeError, "must be callable")])
def test_a_bad_exchange_is_reported(exchange, failure, text):
    with pytest.raises(failure, match=text):
        verbcast.Team(0, 2, exchange)


def test_a_failure_to_form_is_raised_at_every_rank():
    ways = exchanges(2)
    forming = [in_thread(verbcast.Team, rank, 2, ways[rank], interface=interface)
               for rank, interface in enumerate([None, "nowhere0"])]
    for each in forming:
        with pytest.raises(verbcast.Error, match="rank 1: .*nowhere0"):
            each.result(PATIENCE)


def test_a_team_takes_the_group_that_it_is_given(endpoint, keep):
    group = endpoint.join("any", role="send_only").group
    assert [keep(each).group for each in form_teams(2, group=group)] == [group, group]
