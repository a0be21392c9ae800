"""Runs the one conformance suite on every fabric, and under the sanitizers."""

import pytest

from programs import built, require_clean_pass, sanitizable


def run_suite(start, node, peer, interface, preset, excluded, claim_ms=36):
    env = {"VERBCAST_INTERFACE": interface, "CONFORMANCE_CLAIM_MS": str(claim_ms),
           "TSAN_OPTIONS": "halt_on_error=1 die_after_fork=0"}
    assert start.program(peer, [built("echo_peer")], env).line() == "ready"
    suite = [*sanitizable(built("conformance_tests", preset)),
             f"--gtest_filter=-{excluded}*:Huge*"]
    require_clean_pass(node.run(suite, env=env, timeout=800).stdout)


@pytest.mark.parametrize("preset", ["release", "asan", "tsan"])
def test_udp_conforms_between_hosts(start, cluster, preset):
    run_suite(start, cluster.add_host(), cluster.add_host(), "eth0", preset, "Verbs")


def test_udp_conforms_on_local(start, host):
    run_suite(start, host, host, "local", "release", "Verbs")


def test_a_message_of_one_gibibyte_conforms(host):
    suite = [built("conformance_tests"), "--gtest_filter=Huge*"]
    require_clean_pass(host.run(suite, env={"VERBCAST_INTERFACE": "local"}, timeout=800).stdout)


@pytest.mark.parametrize("preset", ["release", "asan"])
def test_verbs_conforms_between_soft_roce_guests(start, roce, preset):
    # These send several windows, which can take a minute when both emulated and sanitized.
    heavy = "Stream.ASlowReceiverIsEvicted*:Stream.ASlowReceiverIsRunAhead"
    excluded, claim_ms = (f"Udp*:{heavy}", 600) if preset == "asan" else ("Udp", 400)
    run_suite(start, *roce.guests, "eth0", preset, excluded, claim_ms)
