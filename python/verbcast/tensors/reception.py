"""One version on its way into its tensors."""

import contextlib
import itertools
from collections.abc import Sequence

from .._errors import Error
from .._stream import StreamReceiver
from . import layout, staging
from .array import Array
from .target import Target
from .wire import Index

# Messages whose place the receiver knows ahead. They fill the largest window that it picks itself.
_LENT_AHEAD = 1024


class Reception:
    def __init__(self, index: Index, target: Target) -> None:
        self.index = index
        self.target = target
        self.pieces: Sequence[layout.Piece] = list(layout.pieces(index.specs))
        self.taken = 0
        self._lent = 0
        self._arrays = list(itertools.chain.from_iterable(target.destinations))
        self._ring = staging.Ring(self._arrays)

    @property
    def is_complete(self) -> bool:
        return self.taken == len(self.pieces)

    def begin(self) -> None:
        for array in self._arrays:
            array.note_write()

    def lend(self, receiver: StreamReceiver, stream: int, first_number: int) -> None:
        """Has the coming messages received straight into their tensors, where that can be done."""
        end = min(self.taken + _LENT_AHEAD, len(self.pieces))
        for place in range(max(self._lent, self.taken), end):
            piece = self.pieces[place]
            if (memory := staging.in_place(piece, self._first_destination(piece))) is not None:
                # It fails if the message has come already, or the stream has ended. take() copies
                # the former, and the subscriber sees the latter.
                with contextlib.suppress(Error):
                    receiver.receive_into(stream, first_number + place, memory)
        self._lent = end

    def take(self, message: memoryview, is_in_place: bool) -> None:
        """Writes the next piece, unless it was received in place."""
        piece = self.pieces[self.taken]
        if len(message) != layout.size_of(piece):
            raise Error(f"its message {self.taken} has {len(message):,} bytes, where the header "
                        f"implies {layout.size_of(piece):,}", "invalid_argument")
        staging.scatter(piece, message, self.target.destinations, self._ring,
                        self._first_destination(piece) if is_in_place else None)
        self.taken += 1

    def settle(self) -> None:
        """Waits for the copies to a device."""
        self._ring.wait()

    def names(self) -> tuple[list[str], list[str]]:
        """Those of the tensors that are complete, and those of the others."""
        open_places = {part.tensor for piece in self.pieces[self.taken:] for part in piece}
        places = self.index.names
        return ([name for name in places if places[name] not in open_places],
                [name for name in places if places[name] in open_places])

    def _first_destination(self, piece: layout.Piece) -> Array:
        return self.target.destinations[piece[0].tensor][0]
