"""What an estimate rests on. Apart from `estimate`, so that the HTTP client can name it without loading NumPy."""

from typing import Literal

Basis = Literal["exact", "prior", "learned", "anchored", "overflow"]
