"""What an expert would see in a kernel: its hot loops, its tensor-core path, and its faults."""

from warpbook.sass.auditing.profiles import profiled
from warpbook.sass.auditing.report import Audit, Finding, HotLoop, audit
from warpbook.sass.auditing.rules import RULES, Rule

__all__ = ["RULES", "Audit", "Finding", "HotLoop", "Rule", "audit", "profiled"]
