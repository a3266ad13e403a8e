"""What a policy file says about itself, as JSON under one key of the ONNX metadata."""

import json
import zlib
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gateway.config import Config
from gateway.config.rules import RuleName
from gateway.core.records import INPUT, MAX_CLASSES, MAX_WINDOW, Feature, Records
from gateway.errors import PolicyError

KEY = "csac_gateway"
_CHECKSUM_KEY = "csac_gateway_crc32"  # of the JSON; a file need not have one
FORMAT = 2  # adds `action`, `rule` and `admission`
ADMISSION_INPUTS = 16

FeatureName = Literal["backlog", "violation", "capacity", "units", "age", "due", "arrivals"]


_Weight = Annotated[float, Field(ge=-1e3, le=1e3)]
_Weights = Annotated[list[_Weight], Field(min_length=ADMISSION_INPUTS, max_length=ADMISSION_INPUTS)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Series(_Part):
    """One feature's last `window` slots, oldest first, for each class in turn."""

    feature: FeatureName
    window: int = Field(ge=1, le=MAX_WINDOW)
    # What counts as 1, for each class. Capacity is the link's, so it has a single scale.
    scales: list[Annotated[float, Field(gt=0)]] = Field(min_length=1, max_length=MAX_CLASSES)


class TrainedClass(_Part):
    name: str
    deadline_ms: float | None
    budget: float | None
    buffer_packets: int
    buffer_bytes: int
    max_missed: float | None = None  # as stated; a file may lack the key altogether

    @property
    def allowed_missed(self) -> float | None:
        """As `ClassConfig.allowed_missed`."""
        if self.max_missed is None and self.budget is not None:
            return min(2 * self.budget, 1.0)
        return self.max_missed

    def drift(self, here: TrainedClass) -> list[str]:
        found = _differences(
            self, here, [k for k in TrainedClass.model_fields if k != "max_missed"]
        )
        was, now = self.allowed_missed, here.allowed_missed
        if was == now or self.max_missed == here.max_missed:  # a default follows `budget`
            return found
        # A file without the key was held to the default or to something looser, it does not say
        # which. So only a tighter limit is known to be news to it.
        tighter = now is not None and (was is None or now < was)
        if tighter or "max_missed" in self.model_fields_set:
            found.append(f"max_missed {was}, not {now}")
        return found


class TrainedFor(_Part):
    """The settings that a policy was trained for."""

    slot_ms: float
    unit: Literal["packets", "bytes"]
    send_early: bool
    classes: list[TrainedClass] = Field(min_length=1, max_length=MAX_CLASSES)

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls.model_validate(config, from_attributes=True)

    def conflicts(self, here: TrainedFor) -> list[str]:
        """Differences that make the policy meaningless at `here`."""
        names = [[each.name for each in site.classes] for site in (self, here)]
        found = [f"classes {names[0]}, not {names[1]}"] if names[0] != names[1] else []
        return found + _differences(self, here, ["slot_ms", "unit"])

    def drift(self, here: TrainedFor) -> list[str]:
        """Differences that only make it out of date."""
        found = _differences(self, here, ["send_early"])
        for trained, actual in zip(self.classes, here.classes, strict=True):
            found += [f"{trained.name} {change}" for change in trained.drift(actual)]
        return found


class Metadata(_Part):
    format: int = Field(1, ge=1)
    state: list[Series] = Field(min_length=1, max_length=len(Feature))
    beta: float = Field(gt=0, le=50)
    by_claim: bool = False  # see `core.plan.weigh`
    action: Literal["sending", "waiting"] = "sending"  # which it shares out: see `core.waiting`
    rule: RuleName | None = None  # that serves in the graph's place
    site: TrainedFor
    scores: dict[str, Any] = Field(default_factory=dict)
    # For the window and the standing queue: see `uplink.pacing.admission`.
    admission: list[_Weights] | None = Field(None, min_length=2, max_length=2)

    @classmethod
    def of(cls, config: Config, state: list[Series], beta: float, **keys: Any) -> Self:
        """For a new policy."""
        return cls(format=FORMAT, state=state, beta=beta, site=TrainedFor.of(config), **keys)

    @property
    def action_size(self) -> int:
        return len(self.site.classes) * (2 if self.action == "waiting" else 1)

    @model_validator(mode="after")
    def _a_scale_for_each_class(self) -> Self:
        for series in self.state:
            if len(series.scales) != (
                1 if series.feature == "capacity" else len(self.site.classes)
            ):
                raise ValueError(f"{series.feature} has the wrong number of scales")
        return self

    @model_validator(mode="after")
    def _admission_needs_its_format(self) -> Self:
        if self.admission and self.format < FORMAT:
            raise ValueError(f"admission needs format {FORMAT}")
        return self

    def with_admission(self, weights: list[list[float]]) -> Self:
        return self.model_validate(dict(self) | {"format": FORMAT, "admission": weights})

    def properties(self) -> dict[str, str]:
        """As an ONNX model's metadata."""
        text = self.model_dump_json()
        return {KEY: text, _CHECKSUM_KEY: _checksum(text)}

    @classmethod
    def parse(cls, properties: dict[str, str]) -> Self:
        """Read an ONNX model's metadata. Raises `PolicyError`."""
        if KEY not in properties:
            raise PolicyError("an ONNX model, but not a policy; make one with `csac-train train`")
        checksum = _checksum(properties[KEY])
        if properties.get(_CHECKSUM_KEY, checksum) != checksum:
            raise PolicyError("its metadata is damaged: it does not match its checksum")
        try:
            fields = json.loads(properties[KEY])
            if fields["format"] > FORMAT:
                raise PolicyError(
                    f"its format is {fields['format']}, newer than the {FORMAT} that this version "
                    "reads; upgrade csac-gateway"
                )
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise PolicyError(f"its metadata is damaged: {where}: {first['msg']}") from None
        except ValueError, TypeError, KeyError, RecursionError:
            raise PolicyError("its metadata is damaged: no JSON with a format number") from None


def layout(state: list[Series]) -> Records:
    """The state vector, input by input, as `core.state.observe` takes it."""
    inputs = [
        (queue, Feature[series.feature.upper()], lag, scale)
        for series in state
        for queue, scale in enumerate(series.scales)
        for lag in reversed(range(series.window))
    ]
    return np.array(inputs, INPUT)


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def _differences(trained: BaseModel, actual: BaseModel, keys: list[str]) -> list[str]:
    pairs = [(key, getattr(trained, key), getattr(actual, key)) for key in keys]
    return [f"{key} {was}, not {now}" for key, was, now in pairs if was != now]
