"""The cards that can be emulated."""

import re
from dataclasses import dataclass

from labkit.errors import ArgumentError


@dataclass(frozen=True)
class Card:
    name: str
    capability: str  # with the "a" of a card whose tensor cores need it
    multiprocessors: int
    gibibytes: int
    shared_kibibytes: int  # of one multiprocessor
    threads: int  # of one multiprocessor
    l2_mebibytes: int

    @property
    def sm(self) -> int:
        return int(self.capability.rstrip("af"))

    @property
    def shared_bytes_of_a_block(self) -> int:
        """Since Ampere, the driver keeps 1 KiB of each block's for itself."""
        return (self.shared_kibibytes - (self.sm >= 80)) * 2**10


# From NVIDIA's data sheets, and the programming guide's table of compute capabilities.
CARDS = (
    Card("T4", "75", 40, 16, 64, 1024, 4),
    Card("A100", "80", 108, 80, 164, 2048, 40),
    Card("A10", "86", 72, 24, 100, 1536, 6),
    Card("L40S", "89", 142, 48, 100, 1536, 96),
    Card("H100", "90a", 132, 80, 228, 2048, 50),
    Card("H200", "90a", 132, 141, 228, 2048, 50),
    Card("B200", "100a", 148, 180, 228, 2048, 126),
    Card("RTX 5090", "120a", 170, 32, 100, 1536, 96),
)


def find(name: object) -> Card | None:
    """The card with a name such as "H100", or the first with an architecture such as "sm_90"."""
    wanted = re.sub(r"^NVIDIA|\s", "", str(name).upper())
    arch = re.fullmatch(r"(?:SM_|COMPUTE_)?(\d+)[AF]?", wanted)
    for card in CARDS:
        if wanted == card.name.replace(" ", "") or (arch and int(arch[1]) == card.sm):
            return card
    return None


def named(name: object) -> Card:
    if card := find(name):
        return card
    choices = ", ".join(f"{card.name} (sm_{card.sm})" for card in CARDS)
    raise ArgumentError(f"There is no card called {name!r} to emulate. Choose from {choices}.")
