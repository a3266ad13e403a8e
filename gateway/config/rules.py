"""The names of the rules, which a configuration and a command may give for a policy."""

from typing import Literal, get_args

RuleName = Literal["static", "dynamic", "strict", "edf", "drr", "headroom"]
RULES: tuple[RuleName, ...] = get_args(RuleName)
