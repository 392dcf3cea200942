"""Sweeps on a real Slurm, which runs in a private network namespace."""

import json
import os
import shutil
import subprocess
import sys
import time

import psutil
import pytest

from tests.helpers import ROADJAX
from tests.launch.sweep.small_sweep import SWEEP_SOURCE, WORKDIR, write_sweep_arguments

SLURM_CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
TaskPluginParam=Threads
GresTypes=gpu
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=1
StateSaveLocation={0}
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:1
PartitionName=normal Nodes=localhost Default=YES State=UP PriorityTier=1
PartitionName=grace Nodes=localhost State=UP PriorityTier=1 GraceTime=600
PartitionName=urgent Nodes=localhost State=UP PriorityTier=2
"""
START_DAEMONS_SCRIPT = (
    "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && hostname localhost && "
    "{ slurmctld -D & echo up; exec slurmd -D -N localhost; }"
)
TWO_RUN_SOURCE = SWEEP_SOURCE.replace(', "k_1": {"nfqi.k": 1}', "").replace("(0, 1)", "(0,)")
SUBMIT_NPROC_SCRIPT = """
import functools, os, pathlib, sys
from launch.sweep.slurm_executor import SlurmExecutor

job = functools.partial(os.system, "echo cpu_count=$(env -u OMP_NUM_THREADS nproc)")
[(_, log_path)] = SlurmExecutor(pathlib.Path(sys.argv[1]), None, sys.argv[2:]).run_jobs([job], 1)
print(log_path.read_text())
"""


class Cluster:
    """Runs commands in the namespace of a Slurm cluster."""

    def __init__(self, command_prefix):
        self._command_prefix = command_prefix

    def run_command(self, *command):
        return subprocess.run(
            [*self._command_prefix, *command], capture_output=True, text=True, timeout=400
        )

    def start_command(self, *command):
        return subprocess.Popen([*self._command_prefix, *command])

    def describe_job(self, job_id):
        return self.run_command("scontrol", "show", "job", job_id).stdout


def wait_until(condition, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A one-node cluster. It has no authentication, so its network namespace is private."""
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "ip", "nsenter"))):
        pytest.skip("Slurm is not installed")
    if subprocess.run(["unshare", "--net", "--uts", "true"], capture_output=True).returncode:
        pytest.skip("a private network namespace needs root")
    directory = tmp_path_factory.mktemp("slurm")
    (directory / "slurm.conf").write_text(SLURM_CONFIG.format(directory))
    (directory / "gres.conf").write_text("Name=gpu File=/dev/null\n")
    env_prefix = ["env", f"SLURM_CONF={directory}/slurm.conf"]
    command = [*env_prefix, "unshare", "--net", "--uts", "sh", "-c", START_DAEMONS_SCRIPT]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as daemons:
        assert daemons.stdout.readline() == b"up\n"
        cluster = Cluster([*env_prefix, "nsenter", f"--target={daemons.pid}", "--net", "--uts"])
        try:
            wait_until(lambda: "idle" in cluster.run_command("sinfo").stdout)
            yield cluster
        finally:
            cluster.run_command("scancel", "--signal=KILL", "--full", f"--user={os.getuid()}")
            for process in (*daemons.children(recursive=True), daemons):
                process.kill()


def test_array_continues_after_submitter_exits_and_preempted_job_resumes(cluster, tmp_path):
    flags = "--executor=slurm", "--group-size=1"
    command = [*ROADJAX, *write_sweep_arguments(tmp_path, *flags, source=TWO_RUN_SOURCE)]
    run = tmp_path / WORKDIR / "runs/default/seed_0"
    with cluster.start_command(*command) as submitter:
        wait_until(lambda: (run / "checkpoints/60").exists() or submitter.poll() is not None)
        submitter.terminate()
    assert "_0" in cluster.run_command("squeue", "--array", "--format=%i").stdout
    job_id = cluster.run_command("squeue", "--noheader", "--format=%F").stdout.split()[0] + "_0"
    preemptor = cluster.run_command("srun", "--partition=urgent", "--cpus-per-task=2", "true")
    assert preemptor.returncode == 0
    assert not (run / "result.json").exists()
    assert "Restarts=1" in cluster.describe_job(job_id)

    def restart_job():
        """Skips the two-minute requeue delay. Slurm can set that after an update, so it repeats."""
        cluster.run_command("scontrol", "update", f"JobId={job_id}", "StartTime=now")
        return "JobState=RUNNING" in cluster.describe_job(job_id)

    wait_until(restart_job)

    process = cluster.run_command(*command, "--json")
    assert "still in Slurm" in process.stderr
    document = json.loads(process.stdout)
    assert (process.returncode, list(document["failed"])) == (1, ["diverging/seed_0"])
    assert document["tables"]["results"]["Seeds"] == {"default": 1}
    [log_path] = (tmp_path / WORKDIR / "jobs").glob(f"{job_id}_0_log.out")
    assert "resuming from step" in log_path.read_text()


def test_sbatch_error_is_printed_as_one_line(cluster, tmp_path):
    flags = "--executor=slurm", "--slurm=partition=missing"
    arguments = write_sweep_arguments(tmp_path, *flags, source=TWO_RUN_SOURCE)
    process = cluster.run_command(*ROADJAX, *arguments)
    assert process.returncode == 2
    assert "nvalid partition" in process.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "variables", "expected_cpu_count"),
    [
        ("cpus-per-task=2", "", 2),
        ("gpus-per-node=1", "SBATCH_CPUS_PER_GPU=2", 2),
        ("gpus-per-node=1 cpus-per-gpu=2", "SBATCH_CPUS_PER_GPU=1 SBATCH_JOB_NAME=other", 2),
        ("exclusive", "SLURM_JOB_ID=999 SLURM_CPUS_PER_TASK=1 SRUN_CPUS_PER_TASK=1", 2),
        ("exclusive ntasks=2", "", 1),
    ],
)
def test_task_is_bound_to_the_requested_cpus(
    cluster, tmp_path, options, variables, expected_cpu_count
):
    command = [sys.executable, "-c", SUBMIT_NPROC_SCRIPT, tmp_path, *options.split()]
    process = cluster.run_command("env", *variables.split(), *command)
    assert f"cpu_count={expected_cpu_count}\n" in process.stdout, process.stdout + process.stderr


def test_preempted_multi_task_job_exits_with_143_and_is_requeued(cluster, tmp_path):
    command = [*ROADJAX, "sweep", "--config=detect/quickstart", f"--workdir={tmp_path}"]
    command += ["--seeds=1", "--config.data.size=96", "--config.train.epochs=1000"]
    command += ["--executor=slurm", "--slurm=ntasks=2", "--slurm=partition=grace"]

    def read_logs():
        return "".join(path.read_text() for path in tmp_path.glob("jobs/*_log.out"))

    with cluster.start_command(*command) as submitter:
        try:
            wait_until(lambda: "on 2 devices" in read_logs() or submitter.poll() is not None)
        finally:
            submitter.terminate()
    job_id = cluster.run_command("squeue", "--noheader", "--format=%A").stdout.strip()
    try:
        preemptor = cluster.run_command(
            "srun", "--partition=urgent", "-c2", "--immediate=60", "true"
        )
        assert preemptor.returncode == 0
        assert read_logs().count("stopped by SIGTERM") == 2
        assert "Exited with exit code 143" in read_logs()
        assert "Restarts=1" in cluster.describe_job(job_id)
    finally:
        cluster.run_command("scancel", job_id)
