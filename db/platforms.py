"""Which machines may share a run."""

from fusewatch.db.document import Machine


def platform_of(machine: Machine) -> str | None:
    """Its operating system, architecture and GPU. Hosted runners of one label differ in CPU and kernel."""
    if not (words := (machine.system or "").split()):
        return None
    system = " ".join(dict.fromkeys([words[0], words[-1]]))
    return f"{system} with {machine.device}" if machine.device else system
