"""A private network of namespaces, each of which stands for another machine."""

import random
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

LOOPBACK = "127.0.0.1"
_PROBE = "ip link add hub type bridge && ip link add one type veth peer name two"


@dataclass
class Network:
    """Without a `hub`, this user may not make namespaces, and every machine is this one."""

    stack: ExitStack
    hub: int | None = None
    """The process whose namespace has the bridge."""
    address: str = LOOPBACK
    """This machine's address, at which the others reach it."""
    _subnet: str = field(default_factory=lambda: f"198.18.{random.SystemRandom().randrange(256)}")
    """RFC 2544 reserves these addresses for tests."""
    _machines: int = 0

    def new_machine(self):
        """Return the address of a new machine, and the words that run a command on it."""
        if self.hub is None:
            return LOOPBACK, []
        inside = _inside(_new_namespace(self.stack))
        _ip(inside, "link set lo up")
        return self.plug_in(inside), inside

    def plug_in(self, inside):
        """Join a namespace to the bridge, and return its address. It gets no route elsewhere."""
        self._machines += 1
        link, address = f"l2v{self.hub}-{self._machines}", f"{self._subnet}.{self._machines}"
        _ip(inside, f"link add {link} type veth peer name {link} netns {self.hub}")
        _ip(inside, f"address add {address}/24 dev {link}", f"link set {link} up")
        _ip(_inside(self.hub), f"link set {link} master hub up")
        return address


@contextmanager
def private_network():
    """Yield a network, whose links vanish with their namespaces even if this process is killed."""
    with ExitStack() as stack:
        network = Network(stack)
        has_tools = all(map(shutil.which, ["ip", "nsenter", "unshare"]))
        probe = ["unshare", "--net", "sh", "-c", _PROBE]
        if has_tools and not subprocess.run(probe, capture_output=True).returncode:
            network.hub = _new_namespace(stack)
            _ip(_inside(network.hub), "link add hub type bridge", "link set hub up")
            network.address = network.plug_in([])
        yield network


def _new_namespace(stack):
    """Return the id of a process in a new namespace, which ends when its input is closed."""
    command, pipe = ["unshare", "--net", "sh", "-c", "echo && exec cat"], subprocess.PIPE
    holder = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))
    holder.stdout.readline()
    return holder.pid


def _inside(holder):
    return ["nsenter", "--target", str(holder), "--net"]


def _ip(inside, *commands):
    subprocess.run([*inside, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
