"""The machine that something was measured on."""

from fusewatch.db.document.base import Items, Record, fingerprint


class Machine(Record):
    cpu: str | None = None
    instruction_sets: Items[str] = []
    device: str | None = None
    cores: int | None = None
    memory_mb: int | None = None
    system: str | None = None
    host: str | None = None

    @property
    def kind(self) -> str:
        """Equal for machines whose rates may be compared."""
        return fingerprint(self.cpu, sorted(self.instruction_sets), self.device)


def platform_of(machine: Machine) -> str | None:
    """Its operating system, architecture and GPU. Hosted runners of one label differ in CPU and kernel."""
    if not (words := (machine.system or "").split()):
        return None
    system = " ".join(dict.fromkeys([words[0], words[-1]]))
    return f"{system} with {machine.device}" if machine.device else system
