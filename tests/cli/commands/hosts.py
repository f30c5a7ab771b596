"""Two hosts on one machine: namespaces with a name and an address each, and one cable between them."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.ranks import TRAINER, started, wait_until

ADDRESSES = ("192.0.2.1", "192.0.2.2")
_OWN = ("--net", "--uts", "--ipc", "--mount")
_CABLE = "cable"


class Hosts:
    """Each is held open by a process, and is gone with it."""

    def __init__(self, holders, folder):
        self._holders = dict(zip(ADDRESSES, holders, strict=True))
        first, second = ADDRESSES
        far_end = f"peer name {_CABLE} netns {self._holders[second]}"
        self._shell(first, f"ip link add name {_CABLE} type veth {far_end}")
        for address in ADDRESSES:
            self._shell(address, f"echo {address} > /proc/sys/kernel/hostname && ip link set lo up")
            self._shell(address, f"ip address add {address}/24 dev {_CABLE} && ip link set {_CABLE} up")
            self._shell(address, "mount -t sysfs sysfs /sys")  # MPI looks there for the host's devices.
        states = [Path(f"/proc/{holder}/root/sys/class/net/{_CABLE}/operstate") for holder in holders]
        wait_until(lambda: all(state.read_text() == "up\n" for state in states))
        self._remote_shell = folder / "ssh"
        enter_second = " ".join(self._inside(second))
        self._remote_shell.write_text(f'#!/bin/sh\nshift 2  # -x HOST\nexec {enter_second} sh -c "$*"\n')
        self._remote_shell.chmod(0o755)

    def trainer(self, ranks, *arguments):
        """Runs the command under `mpiexec`, with half of the ranks on each host."""
        mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent)
        launcher = [mpiexec, "-launcher", "ssh", "-launcher-exec", self._remote_shell, "-iface", _CABLE]
        places = ["-hosts", ",".join(ADDRESSES), "-ppn", ranks // 2, "-n", ranks]
        transport = {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": _CABLE}
        command = [*self._inside(ADDRESSES[0]), *launcher, *places, *TRAINER, *arguments]
        with started(*command, env=os.environ | transport) as process:
            output, errors = process.communicate(timeout=240)
        assert process.returncode == 0, output + errors

    def bytes_sent(self):
        """By each host so far, as the kernel counts them: with the packets' headers."""
        tables = (Path(f"/proc/{holder}/net/dev").read_text() for holder in self._holders.values())
        return [int(table.partition(f"{_CABLE}:")[2].split()[8]) for table in tables]

    def _inside(self, address):
        return ["nsenter", "--target", str(self._holders[address]), *_OWN]

    def _shell(self, address, line):
        done = subprocess.run([*self._inside(address), "sh", "-c", line], capture_output=True, text=True)
        if done.returncode:
            pytest.skip(f"cannot set up a host in a network namespace: {done.stderr.strip()}")


@contextlib.contextmanager
def two_hosts(folder):
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        pytest.skip(f"two hosts need {' and '.join(missing)}")
    with contextlib.ExitStack() as stack:
        holding = ["unshare", *_OWN, "sh", "-c", "echo ready && exec sleep 3600"]
        holders = [stack.enter_context(started(*holding)) for _ in ADDRESSES]
        for holder in holders:
            if not holder.stdout.readline():
                pytest.skip(f"no privilege to make network namespaces: {holder.stderr.read().strip()}")
        yield Hosts([holder.pid for holder in holders], folder)
