"""copy and doctor inside jobs of a real Slurm, whose nodes are host2 and host3."""

import shlex
import signal
import subprocess

import pytest

from copies import agents_on, outcomes, processes_on, reasons
from programs import VERBCAST, json_lines
from testbed import Slurm, wait_until


@pytest.fixture
def slurm(site):
    return Slurm(site.logins, site.sender, site.hosts[:2])


def ssh_logins(site):
    return [host.name for host in site.hosts
            if "Accepted" in (site.logins.folder / f"sshd-{host.name}.log").read_text()]


def test_in_a_job_the_hosts_are_its_nodes_and_others_are_reached_by_ssh(site, slurm, tmp_path):
    def in_job(command):
        return site.sender.run(slurm.command(["salloc", "--nodes=2", *command])).stdout

    site.dest = site.logins.disk / "secret-place"
    with site.cluster.capture(tmp_path / "wire") as wire:
        assert outcomes(in_job(site.command("--json", hosts=None))).keys() == {"host2", "host3"}
    site.assert_copied(*site.hosts[:2])
    assert b"verbcast-agent" in wire.read_bytes() and b"secret" not in wire.read_bytes()
    assert json_lines(in_job([VERBCAST, "doctor", "--json"]))[-1]["hosts"] == 2
    for alone in ([VERBCAST, "doctor", "--here"], ["srun", VERBCAST, "doctor"]):
        assert "\n0 failed" in in_job(alone)
    assert ssh_logins(site) == []
    in_job(site.command())
    site.assert_copied()
    assert ssh_logins(site) == ["host4"]


def test_it_works_in_a_batch_script_while_a_step_has_every_cpu_and_in_a_step(site, slurm, tmp_path):
    copy = shlex.join(map(str, site.command(hosts=None)))
    (tmp_path / "job").write_text(f"""#!/bin/sh -e
        export SLURM_LABELIO=1
        srun sh -c 'touch running; exec sleep 100' &
        until test -e running; do sleep 0.05; done
        {copy}
        touch {site.tree}/later
        env -u SLURM_MEM_PER_CPU srun --overlap --nodes=1 --ntasks=1 {copy}
        touch finished""")
    site.sender.run(slurm.command(["sbatch", "--nodes=2", "--ntasks-per-node=2",
                                   "--mem-per-cpu=500", "--output=log", "job"]), cwd=tmp_path)
    wait_until(lambda: (tmp_path / "finished").exists()
               or not site.sender.run(slurm.command(["squeue", "--noheader"])).stdout, "the job")
    assert (tmp_path / "log").read_text().count("2 of 2 hosts have everything") == 2
    site.assert_copied(*site.hosts[:2])


def test_a_node_that_lacks_verbcast_is_named_and_a_killed_copy_leaves_no_step(site, slurm):
    good, bare = site.hosts[:2]
    granted = site.sender.run(slurm.command(["salloc", "--nodes=2", "--no-shell"])).stderr
    job = ["env", f"SLURM_JOB_ID={granted.split()[-1]}", "SLURM_JOB_NODELIST=host[2-3]"]
    bare.run(["mount", "--bind", "/dev/null", VERBCAST])
    ran = site.sender.run(slurm.command([*job, *site.command("--json", hosts=None)]), check=False)
    assert "verbcast is not installed there" in reasons(ran.stdout)[bare.name]

    site.dest = site.logins.disk / "second"
    before = processes_on(site.sender).keys()
    slow = site.command("--max-rate", "100k", hosts=None)
    copying = site.sender.popen(slurm.command([*job, *slow]), stderr=subprocess.DEVNULL)
    wait_until(site.copy_on(good).exists, "the start")
    assert agents_on(good)
    copying.send_signal(signal.SIGKILL)
    wait_until(lambda: not agents_on(good) and processes_on(site.sender).keys() == before,
               "all to end")
