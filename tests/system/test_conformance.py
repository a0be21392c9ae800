"""Runs the one conformance suite on every fabric, and under the sanitizers."""

import pytest

from programs import built, require_clean_pass, sanitizable


def run_suite(start, node, peer, interface, preset, fabric, claim_ms=36, without=()):
    env = {"VERBCAST_INTERFACE": interface, "CONFORMANCE_CLAIM_MS": str(claim_ms),
           "TSAN_OPTIONS": "halt_on_error=1 die_after_fork=0"}
    if fabric == "Verbs":
        # The usual 256 MiB are half of a guest's memory, and leave it paging its programs in.
        env["ASAN_OPTIONS"] = "quarantine_size_mb=16"
    assert start.program(peer, [built("echo_peer")], env).line() == "ready"
    excluded = ":".join(f"{name}*" for name in ("Udp", "Verbs", "Shm", "Huge", *without)
                        if name != fabric)
    suite = [*sanitizable(built("conformance_tests", preset)), f"--gtest_filter=-{excluded}"]
    require_clean_pass(node.run(suite, env=env, timeout=800).stdout)


@pytest.mark.parametrize("preset", ["release", "asan", "tsan"])
def test_udp_conforms_between_hosts(start, cluster, preset):
    run_suite(start, cluster.add_host(), cluster.add_host(), "eth0", preset, "Udp")


def test_udp_conforms_on_the_loopback_interface(start, host):
    run_suite(start, host, host, "lo", "release", "Udp")


@pytest.mark.parametrize("preset", ["release", "asan", "tsan"])
def test_shm_conforms(start, host, preset):
    run_suite(start, host, host, "local", preset, "Shm")


def test_a_message_of_one_gibibyte_conforms(host):
    suite = [built("conformance_tests"), "--gtest_filter=Huge*"]
    require_clean_pass(host.run(suite, env={"VERBCAST_INTERFACE": "local"}, timeout=800).stdout)


@pytest.mark.parametrize("preset", ["release", "asan"])
def test_verbs_conforms_between_soft_roce_guests(start, roce, preset):
    # Emulated and sanitized, these take minutes, and use no code of `verbs` that the rest do not.
    slow = ("Membership.OneEndpointHoldsAThousand", "Stream.ASlowReceiver",
            "Verbs.MoreProcesses")
    run_suite(start, *roce.guests, "eth0", preset, "Verbs", 600 if preset == "asan" else 400,
              slow if preset == "asan" else ())


@pytest.mark.parametrize("profile", ["mlx5_infiniband", "mlx5_roce", "irdma"])
def test_verbs_conforms_on_a_fake_device(start, cluster, tmp_path, profile):
    def env(host):
        return {"VERBCAST_INTERFACE": "eth0", "FAKE_DEVICE": profile,
                "FAKE_SYSFS": str(tmp_path / host.name)}

    node, peer = cluster.add_host(), cluster.add_host()
    assert start.program(peer, [built("fake_echo_peer")], env(peer)).line() == "ready"
    # The fake itself allocates for each packet.
    without = ["Udp*", "Verbs*", "Shm*", "Huge*", "*AllocatesNothing*"]
    if profile == "mlx5_infiniband":
        # These claim IPv4 addresses, which InfiniBand does not. Or they have a Q_Key of their own,
        # which takes the SA client.
        without += ["Membership.APendingJoin*", "Membership.Any*", "Membership.*QKey*",
                    "Membership.WhatThisNetwork*", "CApi.OptionsReach*", "Process.ABusyMember*",
                    "Process.EndpointsOnManyThreads*"]
    excluded = ":".join(without)
    suite = [built("fake_conformance_tests"), f"--gtest_filter=-{excluded}"]
    require_clean_pass(node.run(suite, env=env(node), timeout=800).stdout)
