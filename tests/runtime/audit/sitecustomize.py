"""Loaded by each Python process of a job under test: records and blocks contact beyond loopback."""

import ipaddress
import os
import sys


def record(line):
    with open(os.environ["AUDIT_LOG"], "a") as log:
        log.write(f"{line}\n")


def is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", None)


def hook(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    elif event == "socket.getnameinfo":
        host = arguments[0][0]
    else:
        return
    if not is_loopback(host):
        record(f"blocked {event} {host} in {sys.argv[0]}")
        raise OSError(f"The audit hook blocked {host}")


record(f"watching {' '.join(sys.orig_argv[1:4])}")
sys.addaudithook(hook)
