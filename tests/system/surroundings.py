"""Ways to change what a node's programs find."""

import contextlib


def after(script):
    """Runs the command where the script has changed the mounts, which nobody else sees."""
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


@contextlib.contextmanager
def changed(node, change, undo):
    node.run(["sh", "-ec", change])
    try:
        yield
    finally:
        node.run(["sh", "-ec", undo])


def firewall(node, hook, rule):
    node.run(["nft", "-f", "-"], f"""table inet wall {{
        chain rules {{
            type filter hook {hook} priority 0
            {rule}
        }}
    }}""")


def same_ipv4_id(receiver, sender):
    """As if the sender's NIC gave all segments of a send the id of the first."""
    rules = ("table netdev ids { chain arrivals { type filter hook ingress device eth0 priority 0;"
             f" ip saddr {sender.ipv4} udp dport 4791 ip id set 0; }}; }}")
    return changed(receiver, f"nft '{rules}'", "nft delete table netdev ids")
