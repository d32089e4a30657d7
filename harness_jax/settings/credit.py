"""The config fields that say how credit is assigned. Comments give each formula's own symbol."""

from dataclasses import dataclass
from typing import Annotated, Literal

from harness_jax.settings.ranges import Count, CountOrZero, NonNegative, Positive, Range, Share

MethodName = Literal[
    "grpo",
    "gigpo",
    "trace",
    "pcsd",
    "turnsight",
    "abseeker",
    "tcpo",
    "agentopsd",
    "adrs",
    "efca",
    "trca",
    "vict",
    "pgpo",
    "draco",
]


@dataclass(frozen=True)
class RepetitionSettings:
    penalty: NonNegative = 0.0  # For each repeated turn. RIVER's is 0.05.
    cap: NonNegative = 0.15  # For an episode's turns together. 0 is no limit.
    similarity: Share = 0.8


@dataclass(frozen=True)
class GigpoSettings:
    weight: NonNegative = 1.0  # w
    discount: Share = 0.95  # gamma
    normalise: bool = True  # Divides by the standard deviation.


@dataclass(frozen=True)
class TraceSettings:
    window: CountOrZero = 3  # K
    discount: Share = 0.8  # gamma
    offset: Positive = 0.1  # eps
    terminal_weight: NonNegative = 2.0  # lambda_term
    outcome_weight: NonNegative = 1.0  # alpha_out
    weight: NonNegative = 0.2  # alpha_turn


@dataclass(frozen=True)
class PcsdSettings:
    weight: NonNegative = 0.01  # lambda
    short_window: Count = 1  # N_min
    long_window: Count = 8  # N_max
    decay: Share = 0.8  # alpha
    low_variance: NonNegative = 0.05  # tau_low
    high_variance: Positive = 0.5  # tau_high
    trend: NonNegative = 0.3  # gamma
    sharpness: NonNegative = 5.0  # beta


@dataclass(frozen=True)
class TurnsightSettings:
    depth: Annotated[int, Range(1, 16)] = 3  # The teacher sees 1, 2, ... and this many turns.
    weight: Share = 0.5  # lambda
    bound: Share = 0.5  # eps_w


@dataclass(frozen=True)
class AbseekerSettings:
    form: Literal["paper", "released", "sft"] = "paper"
    discount: Share = 0.25  # gamma


@dataclass(frozen=True)
class TcpoSettings:
    gain: NonNegative = 1.0  # a
    keep: NonNegative = 0.1  # b
    loss: NonNegative = 1.0  # c
    hindsight: NonNegative = 1.0  # h
    success: Annotated[float, Range(0, 1, above=True)] = 1.0  # tau
    discount: Share = 0.95  # gamma
    resampled: CountOrZero = 5  # L, the turns of a group that are drawn again,
    alternatives: Count = 4  # and M, how often each is.


@dataclass(frozen=True)
class AgentopsdSettings:
    weight: Share = 0.5  # lambda
    bound: Share = 0.2  # b
    discount: Share = 0.95  # gamma


@dataclass(frozen=True)
class AdrsSettings:
    level: Literal["token", "group", "anchor"] = "group"  # The gate's: L1, L2 or L3.
    weight: NonNegative = 0.02  # eta
    temperature: Positive = 1.0  # T
    sharpness: NonNegative = 2.0  # tau
    bound: NonNegative = 0.2  # c
    first_update: Count = 21
    last_update: Count = 70
    whiten: bool = True  # False is our variant, in which the gate is not cancelled.


@dataclass(frozen=True)
class EfcaSettings:
    weight: NonNegative = 0.2  # lambda
    window: Count = 5  # K
    stall: Share = 0.3  # eta


@dataclass(frozen=True)
class TrcaSettings:
    novelty: Share = 0.8  # lambda
    discount: Share = 0.95  # gamma
    budget: NonNegative = 1.0  # Of each category of rules.
    actions_only: bool = True  # Trains the tokens of the action, and not the reasoning.


@dataclass(frozen=True)
class VictSettings:
    weight: NonNegative = 0.5  # lambda
    bound: NonNegative = 1.0  # c


@dataclass(frozen=True)
class PgpoSettings:
    weight: NonNegative = 1.0  # beta
    power: NonNegative = 2.0  # alpha
    discount: Share = 0.95  # Inside the step returns.


@dataclass(frozen=True)
class DracoSettings:
    criteria: Count = 12  # The most in a rubric.
    temperature: NonNegative = 0.1  # In place of `judge_sampling.temperature`.
    self_judge: bool = False  # The policy is the judge, and scores three times.


@dataclass(frozen=True)
class CreditSettings:
    method: MethodName = "grpo"
    excerpt_chars: Count = 2000  # Of each text of a step, for a judge or a teacher.
    repetition: RepetitionSettings = RepetitionSettings()
    gigpo: GigpoSettings = GigpoSettings()
    trace: TraceSettings = TraceSettings()
    pcsd: PcsdSettings = PcsdSettings()
    turnsight: TurnsightSettings = TurnsightSettings()
    abseeker: AbseekerSettings = AbseekerSettings()
    tcpo: TcpoSettings = TcpoSettings()
    agentopsd: AgentopsdSettings = AgentopsdSettings()
    adrs: AdrsSettings = AdrsSettings()
    efca: EfcaSettings = EfcaSettings()
    trca: TrcaSettings = TrcaSettings()
    vict: VictSettings = VictSettings()
    pgpo: PgpoSettings = PgpoSettings()
    draco: DracoSettings = DracoSettings()
