"""The keys that a stored config may lack."""

from mullzero.migrations import PREDATED as PREDATED
